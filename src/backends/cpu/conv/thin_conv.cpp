#include "backends/cpu/conv/thin_conv.h"

#include "backends/cpu/conv/conv_step.h"
#include "backends/cpu/conv/kernels/thin_conv.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/steps/families.h"

namespace fusee::detail::cpu {
namespace {

// [filters, channels, taps...] in the kernel's order. Lanes past a group's filters are zero.
Tensor pack(const Tensor& filters, int64_t groups, int64_t lanes) {
  const Tensor dense = filters.dense();
  const int64_t each = dense.shape()[0] / groups, channels = dense.shape()[1];
  const int64_t depth = dense.numel() / dense.shape()[0], taps = depth / channels;
  const int64_t vectors = pieces(each, lanes);
  const Tensor packed = Tensor::empty(f32, {groups * vectors, depth, lanes});
  std::fill_n(packed.data<float>(), packed.numel(), 0.0F);
  const float* in = dense.data<float>();
  for (int64_t filter = 0; filter < groups * each; ++filter) {
    const int64_t vector = filter / each * vectors + filter % each / lanes;
    float* out = packed.data<float>() + vector * depth * lanes + filter % each % lanes;
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) out[(tap * channels + channel) * lanes] = *in++;
    }
  }
  return packed;
}

struct Thin {
  const ThinConvKernels& family;
  const Node& node;
  std::shared_ptr<const Tensor> weights;
  Epilogue epilogue;

  void operator()(Planner& planner) const {
    const View x = planner.dense(planner.read(node.inputs[0])), result = planner.result();
    const int64_t groups = node.as<op::Conv>()->groups, columns = result.shape.back();
    const int64_t pixels = result.numel() / columns, depth = weights->shape()[1];
    const ThinConv geometry{.patches = describe_patches(planner, node),
                            .groups = groups,
                            .filters = columns / groups,
                            .weights = weights->data<float>()};
    const int64_t table_bytes =
        depth / geometry.patches.channels * kThinPixels * int64_t{sizeof(void*)};
    // A piece of the result fits in the L1 cache, for the epilogue to find it there.
    const int64_t piece = std::max<int64_t>(4096 / columns / kThinPixels, 1) * kThinPixels;
    emit_ranges(
        planner,
        {.kernel = "thin conv",
         .scratch_bytes = table_bytes + x.shape.back() * int64_t{sizeof(float)},
         .flops = 2.0 * static_cast<double>(result.numel()) * static_cast<double>(depth),
         .bytes = static_cast<double>(x.bytes() + weights->bytes() + result.bytes())},
        pieces(pixels, kThinPixels),
        static_cast<double>(pixels) * static_cast<double>(weights->numel()) / family.lanes / 2,
        [=, run = family.run, in = x.ref, out = result.ref, after = epilogue.plan(planner, result)](
            const Frame& frame, int64_t begin, int64_t end, std::byte* scratch) {
          ThinConv conv = geometry;
          auto* zeros = reinterpret_cast<float*>(scratch + table_bytes);
          std::fill_n(zeros, conv.patches.pixel_stride, 0.0F);
          conv.input = frame.at<float>(in);
          conv.out = frame.at<float>(out);
          conv.epilogue = after.in_registers(frame);
          conv.zeros = zeros;
          conv.sources = reinterpret_cast<const float**>(scratch);
          const int64_t last = std::min(end * kThinPixels, pixels);
          for (int64_t first = begin * kThinPixels; first < last; first += piece) {
            const int64_t count = std::min(piece, last - first);
            run(conv, first, first + count);
            after.run_rest(frame, {.row = first, .rows = count, .column = 0, .columns = columns});
          }
        });
  }
};

}  // namespace

bool is_thin(const Context& context, ValueId conv) {
  const Node& node = context.graph[conv];
  if (!context.constants.known(node.inputs[1])) return false;
  const Dims shape = evaluate(context.graph[node.inputs[1]].type.shape, {});
  const int64_t groups = node.as<op::Conv>()->groups;
  // With one tap there are no patches to copy.
  if (shape.product() == 0 || shape.product() == shape[0] * shape[1]) return false;
  return groups > 1 ? shape[0] / groups <= 32 : shape[0] < 16;
}

Step thin_conv_step(const Context& context, const Group& group) {
  const Node& node = context.graph[group.first()];
  const auto& family = kernels<ThinConvKernels>(context.isa);
  const int64_t groups = node.as<op::Conv>()->groups;
  Thin thin{.family = family,
            .node = node,
            .weights = context.constants.derive<Tensor>(
                node.inputs[1], cat("thin ", family.lanes, ' ', groups),
                [&](const Tensor& filters) { return pack(filters, groups, family.lanes); }),
            .epilogue = Epilogue(context, group)};
  Step step{.reads = thin.epilogue.reads(), .packed_bytes = thin.weights->bytes()};
  step.reads.push_back(node.inputs[0]);
  step.plan = std::move(thin);
  return step;
}

}  // namespace fusee::detail::cpu
