#include "backends/cpu/gemm/kernels/float64.h"

#include "backends/cpu/gemm/weights/weights.h"
#include "runtime/thread_pool.h"

namespace fusee::detail::cpu {
namespace {

constexpr int64_t kWords = sizeof(double) / sizeof(float);

PackedWeights pack(const Context& context, const Tensor& matrices) {
  const auto& family = kernels<Float64Kernels>(context.isa);
  const Dims stack = distinct_matrices(matrices);
  const Dims& strides = matrices.strides();
  const int64_t depth = matrices.shape()[stack.size()], columns = matrices.shape().back();
  const int64_t width = family.panel_width, panels = ceil_div(columns, width);
  const PackedWeights packed(stack.product(), panels * depth * width * kWords, context.threads);
  ParallelRegion(context.threads).for_each(stack.product() * panels, 0, [&](int64_t i, std::byte*) {
    const int64_t matrix = i / panels, column = i % panels * width;
    const double* first = matrices.data<double>() + column * strides.back() +
                          element_offset(matrix, stack, strides, stack.size());
    family.pack({.depth = depth,
                 .columns = std::min(width, columns - column),
                 .source = reinterpret_cast<const float*>(first),
                 .depth_stride = strides[stack.size()],
                 .column_stride = strides.back(),
                 .panels = packed.matrix(matrix) + column * depth * kWords});
  });
  return packed;
}

}  // namespace

Microkernel float64_kernel(Isa isa, int64_t depth) {
  const auto& family = kernels<Float64Kernels>(isa);
  const int64_t width = family.panel_width;
  return {.name = " float64",
          .multiply = family.multiply,
          .pack = family.pack,
          .element_words = kWords,
          .panel_width = width,
          .panel_stride = depth * width * kWords,
          .column_unit = 4 * width,
          .wants_blocks = true,
          .layout = {.row_words = kWords, .panel_words = width * kWords},
          .costs = {.rate = static_cast<double>(width)}};
}

Weights float64_weights(const Context& context, const Node& node) {
  const int64_t depth = *context.graph[node.inputs[1]].type.shape.end()[-2].constant();
  return {context.constants.derive<PackedWeights>(
              node.inputs[1], cat("float64 ", name(context.isa)),
              [&](const Tensor& matrices) { return pack(context, matrices); }),
          [isa = context.isa, depth](int64_t) { return float64_kernel(isa, depth); }};
}

}  // namespace fusee::detail::cpu
