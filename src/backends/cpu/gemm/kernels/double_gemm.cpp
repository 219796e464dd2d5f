#include "backends/cpu/gemm/kernels/double_gemm.h"

#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kDoubles = kLanes / 2;
using Doubles [[gnu::vector_size(kDoubles * sizeof(double))]] = double;

// Eight sums hide the latency of an addition, and a panel stays in the L1 cache.
constexpr int kRows = 4;
constexpr int kWidth = 2 * kDoubles;
constexpr int64_t kDepth = 2048 / kWidth;

constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

using Panel = Doubles[kDepth][2];

void pack(Panel& panel, const DoubleBlock& g, int64_t first, int64_t depth, int64_t column) {
  const int64_t width = least(kWidth, g.columns - column);
  for (int64_t k = 0; k < depth; ++k) {
    const double* from = g.b + (first + k) * g.b_depth_step + column * g.b_column_step;
    if (width == kWidth && g.b_column_step == 1) {
      __builtin_memcpy(panel[k], from, sizeof panel[k]);
      continue;
    }
    // Past an edge the last column is used again, and its sums are dropped. So is the last row.
    auto* to = reinterpret_cast<double*>(panel[k]);
    for (int j = 0; j < kWidth; ++j) to[j] = from[least(j, width - 1) * g.b_column_step];
  }
}

void multiply_tile(const Panel& panel, const DoubleBlock& g, int64_t first, int64_t depth,
                   int64_t row, int64_t column) {
  const int64_t rows = least(kRows, g.rows - row), width = least(kWidth, g.columns - column);
  const auto copy_row = [&](void* to, const void* from) {
    if (width == kWidth) {
      __builtin_memcpy(to, from, kWidth * sizeof(double));
    } else {
      __builtin_memcpy(to, from, width * sizeof(double));
    }
  };
  double* c = g.c + row * g.c_row_step + column;
  Doubles kept[kRows][2] = {};
  for (int i = 0; first > 0 && i < rows; ++i) copy_row(kept[i], c + i * g.c_row_step);
  const double* a[kRows];
  Doubles sums[kRows][2];
  FUSEE_UNROLL
  for (int i = 0; i < kRows; ++i) {
    a[i] = g.a + (row + least(i, rows - 1)) * g.a_row_step + first * g.a_depth_step;
    sums[i][0] = kept[i][0], sums[i][1] = kept[i][1];
  }
  for (int64_t k = 0, at = 0, step = g.a_depth_step; k < depth; ++k, at += step) {
    FUSEE_UNROLL
    for (int i = 0; i < kRows; ++i) {
      sums[i][0] += a[i][at] * panel[k][0];
      sums[i][1] += a[i][at] * panel[k][1];
    }
  }
  FUSEE_UNROLL
  for (int i = 0; i < kRows; ++i) kept[i][0] = sums[i][0], kept[i][1] = sums[i][1];
  for (int i = 0; i < rows; ++i) copy_row(c + i * g.c_row_step, kept[i]);
}

void multiply(const DoubleBlock& g) {
  Panel panel;
  for (int64_t first = 0; first == 0 || first < g.depth; first += kDepth) {
    const int64_t depth = least(kDepth, g.depth - first);
    for (int64_t column = 0; column < g.columns; column += kWidth) {
      pack(panel, g, first, depth, column);
      for (int64_t row = 0; row < g.rows; row += kRows) {
        multiply_tile(panel, g, first, depth, row, column);
      }
    }
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const DoubleGemmKernels& kernel_table<DoubleGemmKernels, FUSEE_TARGET::kIsa>() {
  static constexpr DoubleGemmKernels kTable{.multiply = FUSEE_TARGET::multiply};
  return kTable;
}

}  // namespace fusee::detail::cpu
