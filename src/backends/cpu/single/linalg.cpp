// The routines that systems of equations need. Threads share out matrices, and the columns of a
// right-hand side.

#include "backends/cpu/kernels/linalg.h"

#include "backends/cpu/single/numerics.h"

namespace fusee::detail::cpu {
namespace {

void plan_factors(Planner& planner, const LinalgKernels& family, const View& a, bool is_lu) {
  const View result = planner.result();
  const int64_t rows = a.shape[a.shape.size() - 2], columns = a.shape.back();
  const int64_t step = (rows + (is_lu ? 1 : 0)) * columns;
  planner.copy(a, {result.ref, f32, a.shape, result.strides});
  const double flops = static_cast<double>(a.numel()) *
                       static_cast<double>(std::min(rows, columns)) * (is_lu ? 2 : 1) / 3;
  emit_ranges(planner,
              {.kernel = is_lu ? "lu" : "cholesky",
               .scratch_bytes = rows * family.lanes * int64_t{sizeof(float)},
               .flops = flops,
               .bytes = 2.0 * result.bytes()},
              result.numel() / step, flops,
              [=, &family, out = result.ref](const Frame& frame, int64_t begin, int64_t end,
                                             std::byte* scratch) {
                for (int64_t i = begin; i < end; ++i) {
                  const FloatMatrix matrix{frame.at<float>(out) + i * step, rows, columns, columns};
                  if (is_lu) {
                    float* swaps = matrix.data + rows * columns;
                    std::fill_n(swaps, columns, 0.0F);
                    family.lu(matrix, swaps, reinterpret_cast<float*>(scratch));
                  } else {
                    family.cholesky(matrix);
                  }
                }
              });
}

void plan_solve(Planner& planner, const LinalgKernels& family, const View& a, const View& b) {
  constexpr int64_t kStrip = 128;
  const View result = planner.result();
  planner.copy(b, result);
  const int64_t n = a.shape.back(), columns = b.shape.back(), strips = pieces(columns, kStrip);
  const double flops = static_cast<double>(result.numel()) * static_cast<double>(n);
  emit_ranges(planner, {.kernel = "solve", .flops = flops, .bytes = 2.0 * result.bytes()},
              result.numel() / n / columns * strips, flops,
              [=, &family, in = a.ref, out = result.ref](const Frame& frame, int64_t begin,
                                                         int64_t end, std::byte*) {
                for (int64_t unit = begin; unit < end; ++unit) {
                  const int64_t i = unit / strips, first = unit % strips * kStrip;
                  family.solve_lower({frame.at<float>(in) + i * n * n, n, n, n},
                                     {frame.at<float>(out) + i * n * columns + first, n,
                                      std::min(+kStrip, columns - first), columns});
                }
              });
}

}  // namespace

PlanFunction plan_linalg(Isa isa, const Node& node, const op::Linalg& op) {
  const LinalgKernels& family = kernels<LinalgKernels>(isa);
  if (op.routine == Routine::solve_lower) {
    return [&node, &family](Planner& planner) {
      plan_solve(planner, family, planner.dense(planner.read(node.inputs[0])),
                 planner.read(node.inputs[1]));
    };
  }
  if (op.routine != Routine::lu && op.routine != Routine::cholesky) return {};
  return [&node, &family, is_lu = op.routine == Routine::lu](Planner& planner) {
    plan_factors(planner, family, planner.read(node.inputs[0]), is_lu);
  };
}

}  // namespace fusee::detail::cpu
