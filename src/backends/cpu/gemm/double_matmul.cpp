#include "backends/cpu/gemm/double_matmul.h"

#include "backends/cpu/gemm/kernels/double_gemm.h"
#include "backends/cpu/gemm/weights/packed_weights.h"
#include "runtime/planning/views.h"

namespace fusee::detail::cpu {
namespace {

// A block's rows of `a` stay in the L2 cache while the panels of `b` go past.
constexpr int64_t kBlockRows = 128;
constexpr int64_t kBlockColumns = 128;

int64_t row_step(const View& view) { return view.strides[view.strides.size() - 2]; }

}  // namespace

PlanFunction plan_double_matmul(Isa isa, const Node& node) {
  return [&node, multiply = kernels<DoubleGemmKernels>(isa).multiply](Planner& planner) {
    const View a = planner.read(node.inputs[0]), b = planner.read(node.inputs[1]);
    const View c = planner.result();
    const Dims batch(std::span(c.shape.data(), c.shape.size() - 2));
    const Dims a_steps = batch_strides(a, batch), b_steps = batch_strides(b, batch);
    const int64_t rows = c.shape[batch.size()], columns = c.shape.back(), depth = a.shape.back();
    const int64_t down = pieces(rows, kBlockRows), across = pieces(columns, kBlockColumns);
    const double flops = 2 * static_cast<double>(c.numel()) * static_cast<double>(depth);
    emit_ranges(
        planner,
        {.kernel = "gemm float64",
         .flops = flops,
         .bytes = static_cast<double>(a.bytes() + b.bytes() + c.bytes())},
        batch.product() * down * across, flops / 8,
        [=](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
          for (int64_t unit = begin; unit < end; ++unit) {
            const int64_t matrix = unit / across / down, row = unit / across % down * kBlockRows;
            const int64_t column = unit % across * kBlockColumns;
            const auto start = [&](const View& view, const Dims& steps) {
              return frame.at<double>(view.ref) +
                     element_offset(matrix, batch, steps, steps.size());
            };
            multiply({.rows = std::min(kBlockRows, rows - row),
                      .columns = std::min(kBlockColumns, columns - column),
                      .depth = depth,
                      .a = start(a, a_steps) + row * row_step(a),
                      .a_row_step = row_step(a),
                      .a_depth_step = a.strides.back(),
                      .b = start(b, b_steps) + column * b.strides.back(),
                      .b_depth_step = row_step(b),
                      .b_column_step = b.strides.back(),
                      .c = frame.at<double>(c.ref) + (matrix * rows + row) * columns + column,
                      .c_row_step = columns});
          }
        });
  };
}

}  // namespace fusee::detail::cpu
