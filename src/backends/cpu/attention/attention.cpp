#include "backends/cpu/attention/kernels/attention.h"

#include "backends/cpu/attention/token_attention.h"
#include "backends/cpu/steps/families.h"

namespace fusee::detail::cpu {
namespace {

// One of [B, L, H, D], or a mask.
struct Heads {
  Ref ref;
  int64_t batch_step = 0;
  int64_t step = 0;
  int64_t head_step = 0;

  template <class T>
  T* at(const Frame& frame, int64_t batch, int64_t head, int64_t position) const {
    return frame.at<T>(ref) + batch * batch_step + head * head_step + position * step;
  }
};

Heads heads_of(const View& view) {
  return {view.ref, view.strides[0], view.strides[1], view.strides[2]};
}

// Rows that lie far apart crowd into a few sets of the caches and defeat the prefetcher. Where
// many queries will read them, a copy that keeps each head's rows together pays.
Heads keys_or_values(Planner& planner, const View& view, int64_t readers) {
  constexpr int64_t kManyReaders = 96;
  const Dims& shape = view.shape;
  if (view.numel() == 0) return heads_of(view);
  if (readers < kManyReaders || view.strides[1] == shape[3]) return heads_of(planner.rows(view));
  View packed = planner.temporary(f32, {shape[0], shape[2], shape[1], shape[3]});
  std::swap(packed.shape[1], packed.shape[2]);
  std::swap(packed.strides[1], packed.strides[2]);
  planner.copy(view, packed);
  return heads_of(packed);
}

Heads mask_of(Planner& planner, View mask, int64_t keys) {
  for (size_t axis = 0; axis < 4; ++axis) {
    if (mask.shape[axis] == 1 || mask.strides[axis] == 0)
      mask.shape[axis] = 1, mask.strides[axis] = 0;
  }
  mask.shape[3] = keys;
  if (keys > 0) mask = planner.rows(mask);
  const Dims steps = broadcast_strides(mask.shape, mask.strides, mask.shape);
  return {mask.ref, steps[0], steps[2], steps[1]};
}

struct PlannedAttention {
  AttentionHead sizes;
  Heads out, q, k, v, mask;
  std::optional<DType> mask_dtype;
  int64_t heads;
  int64_t group;   // Heads that share keys and values.
  int64_t block;   // Queries in one unit of work.
  int64_t blocks;  // In one head.
  void (*kernel)(const AttentionHead&, float*);

  void run(const Frame& frame, int64_t unit, float* scratch) const {
    const int64_t batch = unit / blocks / heads, head = unit / blocks % heads;
    const int64_t query = unit % blocks * block;
    AttentionHead h = sizes;
    h.first_query = query;
    h.queries = std::min(block, sizes.queries - query);
    h.out = out.at<float>(frame, batch, head, query);
    h.q = q.at<float>(frame, batch, head, query);
    h.k = k.at<float>(frame, batch, head / group, 0);
    h.v = v.at<float>(frame, batch, head / group, 0);
    if (mask_dtype == f32) h.added_mask = mask.at<float>(frame, batch, head, query);
    if (mask_dtype == boolean) h.bool_mask = mask.at<uint8_t>(frame, batch, head, query);
    kernel(h, scratch);
  }
};

void plan(const AttentionKernels& family, const Node& node, const op::Attention& op,
          Planner& planner) {
  const View q = planner.read(node.inputs[0]), k = planner.read(node.inputs[1]);
  const View v = planner.read(node.inputs[2]), result = planner.result();
  const int64_t queries = q.shape[1], keys = k.shape[1], depths = q.shape[3] + v.shape[3];
  const int64_t all_heads = q.shape[0] * q.shape[2];
  PlannedAttention a{.heads = q.shape[2], .group = q.shape[2] / k.shape[2]};
  a.out = heads_of(result);
  a.q = heads_of(q.numel() == 0 ? q : planner.rows(q));
  a.k = keys_or_values(planner, k, queries);
  a.v = keys_or_values(planner, v, queries);
  if (node.inputs.size() > 3) {
    const View mask = planner.read(node.inputs[3]);
    a.mask_dtype = mask.dtype;
    a.mask = mask_of(planner, mask, keys);
  }
  a.sizes = {.out_step = a.out.step,
             .q_step = a.q.step,
             .k_step = a.k.step,
             .v_step = a.v.step,
             .mask_step = a.mask.step,
             .queries = queries,
             .keys = keys,
             .depth = q.shape[3],
             .value_depth = v.shape[3],
             .scale = static_cast<float>(op.scale),
             .causal = op.causal};

  const bool few = 4 * queries <= family.panel;
  a.kernel = few ? family.one_by_one : family.panels;
  // Larger blocks read the keys less often, but every thread should have several.
  int64_t panels = kAttentionPanels;
  while (panels > 1 && all_heads * pieces(queries, panels * family.panel) < 4 * planner.threads())
    panels /= 2;
  a.block = panels * family.panel;
  a.blocks = pieces(queries, a.block);
  const int64_t floats =
      few ? keys : family.panel * (kAttentionPanels * depths + 2 * kAttentionKeys);
  const double flops = 2.0 * all_heads * queries * keys * depths;
  emit_ranges(planner,
              {.kernel = few ? "attention by query" : "attention",
               .scratch_bytes = floats * static_cast<int64_t>(sizeof(float)),
               .flops = flops,
               .bytes = static_cast<double>(q.bytes() + k.bytes() + v.bytes() + result.bytes())},
              all_heads * a.blocks, flops / (few ? 8 : 24),
              [a](const Frame& frame, int64_t begin, int64_t end, std::byte* scratch) {
                for (int64_t unit = begin; unit < end; ++unit) {
                  a.run(frame, unit, reinterpret_cast<float*>(scratch));
                }
              });
}

}  // namespace

PlanFunction plan_attention(Isa isa, const Node& node, const op::Attention& op) {
  return [isa, &family = kernels<AttentionKernels>(isa), &node, &op](Planner& planner) {
    if (!plan_token_attention(isa, node, op, planner)) plan(family, node, op, planner);
  };
}

}  // namespace fusee::detail::cpu
