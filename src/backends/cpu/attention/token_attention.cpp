#include "backends/cpu/attention/token_attention.h"

#include "backends/cpu/attention/kernels/token_attention.h"
#include "backends/cpu/steps/families.h"
#include "core/checked.h"

namespace fusee::detail::cpu {
namespace {

struct Operand {
  Ref ref;
  int64_t batch_step = 0;
  int64_t head_step = 0;

  template <class T>
  T* at(const Frame& frame, int64_t batch, int64_t head) const {
    return frame.at<T>(ref) + batch * batch_step + head * head_step;
  }
};

// Of [B, L, H, D].
Operand operand_of(const View& view) { return {view.ref, view.strides[0], view.strides[2]}; }

Operand mask_of(Planner& planner, View mask, int64_t keys) {
  if (mask.shape[3] == 1) mask.strides[3] = 0;
  mask.shape[3] = keys;
  mask = planner.rows(mask);
  const Dims steps = broadcast_strides(mask.shape, mask.strides, mask.shape);
  return {mask.ref, steps[0], steps[1]};
}

// A unit of work is one piece of one group's keys. Shares lie by batch, group, piece and head.
struct Pieces {
  const TokenAttentionKernels* kernels;
  TokenPiece sizes;
  Operand q, k, v, mask;
  std::optional<DType> mask_dtype;
  Ref shares;
  int64_t groups;
  int64_t count;
  int64_t length;

  void attend(const Frame& frame, int64_t unit, float* scratch) const {
    const int64_t batch = unit / count / groups, group = unit / count % groups;
    const int64_t key = unit % count * length, head = group * sizes.heads;
    TokenPiece p = sizes;
    p.keys = std::min(length, sizes.keys - key);
    p.shares = frame.at<float>(shares) + unit * p.heads * p.share_step;
    p.q = q.at<float>(frame, batch, head);
    p.k = k.at<float>(frame, batch, group) + key * p.k_step;
    p.v = v.at<float>(frame, batch, group) + key * p.v_step;
    if (mask_dtype == f32) p.added_mask = mask.at<float>(frame, batch, head) + key;
    if (mask_dtype == boolean) p.bool_mask = mask.at<uint8_t>(frame, batch, head) + key;
    kernels->attend(p, scratch);
  }
};

// Enough pieces for the threads to share a few groups evenly. The pieces decide the order of the
// sums, so the number of threads must not bear on them.
int64_t piece_length(int64_t all_groups, int64_t keys) {
  constexpr int64_t kUnits = 24;
  constexpr int64_t kShortest = 2 * kTokenKeys;
  // The values that are fetched while the keys are read should still be in L2 afterwards.
  constexpr int64_t kLongest = 256;
  const int64_t wanted = std::min(ceil_div(keys, ceil_div(kUnits, all_groups)), kLongest);
  const int64_t least = std::max(std::min(kShortest, keys / 2), ceil_div(keys, kTokenPieces));
  return round_up(std::max(wanted, least), kTokenKeys);
}

}  // namespace

bool plan_token_attention(Isa isa, const Node& node, const op::Attention& op, Planner& planner) {
  if (op.causal || planner.shape(node.inputs[0])[1] != 1) return false;
  if (planner.shape(node.inputs[1]).product() == 0) return false;
  const View q = planner.rows(planner.read(node.inputs[0]));
  const View k = planner.rows(planner.read(node.inputs[1]));
  const View v = planner.rows(planner.read(node.inputs[2]));
  const int64_t keys = k.shape[1], value_depth = v.shape[3], all_heads = q.shape[0] * q.shape[2];
  const int64_t all_groups = k.shape[0] * k.shape[2], heads = all_heads / all_groups;
  Pieces pieces{.kernels = &kernels<TokenAttentionKernels>(isa),
                .q = operand_of(q),
                .k = operand_of(k),
                .v = operand_of(v),
                .groups = k.shape[2],
                .length = piece_length(all_groups, keys)};
  const int64_t count = pieces.count = ceil_div(keys, pieces.length);
  if (node.inputs.size() > 3) {
    const View mask = planner.read(node.inputs[3]);
    pieces.mask_dtype = mask.dtype;
    pieces.mask = mask_of(planner, mask, keys);
  }
  // Threads write neighbouring shares, which should not meet in a cache line.
  const int64_t share_step = round_up(value_depth + 2, 16);
  const View shares = planner.temporary(f32, {all_heads, count, share_step});
  pieces.shares = shares.ref;
  pieces.sizes = {.share_step = share_step,
                  .q_step = pieces.q.head_step,
                  .k_step = k.strides[1],
                  .v_step = v.strides[1],
                  .mask_step = pieces.mask.head_step,
                  .heads = heads,
                  .keys = keys,
                  .depth = q.shape[3],
                  .value_depth = value_depth,
                  .scale = static_cast<float>(op.scale)};
  const double flops = 2.0 * all_heads * keys * (q.shape[3] + value_depth);
  const auto bytes = static_cast<double>(k.bytes() + v.bytes());
  // The weights that pass between two tokens leave none of these in the caches.
  constexpr double kCyclesPerColdByte = 0.15;
  emit_ranges(planner,
              {.kernel = "token attention",
               .scratch_bytes = heads * pieces.length * int64_t{sizeof(float)},
               .flops = flops,
               .bytes = bytes},
              all_groups * count, flops / 16 + bytes * kCyclesPerColdByte,
              [pieces](const Frame& frame, int64_t begin, int64_t end, std::byte* scratch) {
                for (int64_t unit = begin; unit < end; ++unit) {
                  pieces.attend(frame, unit, reinterpret_cast<float*>(scratch));
                }
              });
  emit_ranges(planner, {.kernel = "merge attention", .bytes = static_cast<double>(shares.bytes())},
              all_heads, 0,
              [=, merge = pieces.kernels->merge, from = shares.ref, out = planner.result().ref](
                  const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                for (int64_t head = begin; head < end; ++head) {
                  const int64_t first = head / heads * count * heads + head % heads;
                  merge(frame.at<float>(out) + head * value_depth,
                        frame.at<float>(from) + first * share_step, heads * share_step, count,
                        value_depth);
                }
              });
  return true;
}

}  // namespace fusee::detail::cpu
