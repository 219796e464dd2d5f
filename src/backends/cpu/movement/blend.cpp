#include "backends/cpu/movement/kernels/blend.h"

#include "backends/cpu/steps/numerics.h"
#include "eval/eval.h"

namespace fusee::detail::cpu {
namespace {

// The kernel skips an index that is too large, so those are looked for apart, once for all planes.
void check_indices(const BlendBlock& block, const OriginPtr& origin) {
  for (int64_t tap = 0; tap < block.taps; ++tap) {
    const int64_t* row = block.indices + tap * block.index_tap_step;
    for (int64_t i = 0; i < block.positions; ++i) {
      if (row[i] >= block.length) eval::refuse_index(row[i], block.length, origin);
    }
  }
}

}  // namespace

PlanFunction plan_blend(Isa isa, const Node& node, const op::Blend& op) {
  return [&node, axis = op.axis, kernel = kernels<BlendKernels>(isa)](Planner& planner) {
    const View x = planner.dense(planner.read(node.inputs[0]));
    const View indices = planner.rows(planner.read(node.inputs[1]));
    const View weights = planner.read(node.inputs[2]);
    const View result = planner.result();
    const AroundAxis a(result.shape, axis);
    const BlendBlock whole{.index_tap_step = indices.strides[0],
                           .weight_tap_step = weights.strides[0],
                           .weight_step = weights.strides[1],
                           .taps = indices.shape[0],
                           .length = x.shape[axis],
                           .width = a.inner,
                           .out_plane_step = a.length * a.inner};
    const int64_t planes = a.inner == 1 ? 4 : 1;
    const int64_t positions = std::max<int64_t>(2048 / a.inner, 1);
    const int64_t runs = pieces(a.length, positions);
    const double flops = 2.0 * static_cast<double>(result.numel() * whole.taps);
    emit_ranges(planner,
                {.kernel = "blend",
                 .flops = flops,
                 .bytes = static_cast<double>(x.bytes() + result.bytes())},
                pieces(a.outer, planes) * runs,
                flops / static_cast<double>(std::min<int64_t>(a.inner, 8)),
                [=, &node, in = x.ref, at = indices.ref, by = weights.ref, out = result.ref](
                    const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                  BlendBlock block = whole;
                  for (int64_t unit = begin; unit < end; ++unit) {
                    const int64_t plane = unit / runs * planes, position = unit % runs * positions;
                    block.out = frame.at<float>(out) + (plane * a.length + position) * a.inner;
                    block.in = frame.at<float>(in) + plane * block.length * a.inner;
                    block.indices = frame.at<int64_t>(at) + position;
                    block.weights = frame.at<float>(by) + position * block.weight_step;
                    block.planes = std::min(planes, a.outer - plane);
                    block.positions = std::min(positions, a.length - position);
                    if (plane == 0 && kernel.exceeds_length(block))
                      check_indices(block, node.origin);
                    kernel.blend(block);
                  }
                });
  };
}

}  // namespace fusee::detail::cpu
