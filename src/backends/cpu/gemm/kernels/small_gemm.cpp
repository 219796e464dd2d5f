#include "backends/cpu/gemm/kernels/small_gemm.h"

#include "backends/cpu/simd/prefetch.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kWidth = kRegisters / 8 * kLanes;  // Of a panel, as fma.cpp packs it.

// `count` strips of R rows from `row` on, times V vectors of a panel.
template <int R, int V>
[[gnu::noinline]] void multiply_strips(const GemmBlock& g, int64_t row, int64_t count,
                                       const float* panel, int64_t column) {
  const int64_t a_stride = g.a_stride, c_stride = g.c_stride;
  const float* const end = panel + g.depth * kWidth;
  const float* strip = g.a + row * a_stride;
  float* c = g.c + row * c_stride + column;
  for (; count > 0; --count, strip += R * a_stride) {
    Vec sums[R][V];
    FUSEE_UNROLL
    for (int i = 0; i < R * V; ++i) sums[i / V][i % V] = zero();
    const float *a = strip, *b = panel;
    do {
      Vec weights[V];
      FUSEE_UNROLL
      for (int v = 0; v < V; ++v) weights[v] = load(b + v * kLanes);
      asm volatile("" : "+r"(a) : : "memory");  // Or GCC loads the weights again for each row.
      FUSEE_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec x = broadcast(a[r * a_stride]);
        FUSEE_UNROLL
        for (int v = 0; v < V; ++v) accumulate(sums[r][v], x, weights[v]);
      }
      ++a;
      b += kWidth;
    } while (b != end);
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r, c += c_stride) {
      FUSEE_UNROLL
      for (int v = 0; v < V; ++v) store(c + v * kLanes, sums[r][v]);
    }
  }
}

// Strips of four rows still keep the FMA units busy. The last overlaps the one before it.
template <int V>
void multiply_rows(const GemmBlock& g, const float* panel, int64_t column) {
  if (g.rows < 4) return multiply_strips<1, V>(g, 0, g.rows, panel, column);
  const int64_t even = (g.rows + 1) / 2 * 2, fours = (6 - even % 6) % 6 / 2;
  const int64_t sixes = (even - 4 * fours) / 6;
  if (fours == 0 && even > g.rows) {
    multiply_strips<6, V>(g, 0, sixes - 1, panel, column);
    return multiply_strips<5, V>(g, g.rows - 5, 1, panel, column);
  }
  multiply_strips<6, V>(g, 0, sixes, panel, column);
  if (fours == 2) multiply_strips<4, V>(g, 6 * sixes, 1, panel, column);
  if (fours > 0) multiply_strips<4, V>(g, g.rows - 4, 1, panel, column);
}

void multiply(const GemmBlock& g) {
  for (int64_t column = 0; column < g.columns; column += 2 * kLanes) {
    const int64_t offset = column / kWidth * g.panel_stride + column % kWidth;
    for (int64_t k = 0; g.next_b != nullptr && k < g.depth; ++k) {
      for (int i = 0; i < 2 * kLanes; i += kLine)
        __builtin_prefetch(g.next_b + offset + k * kWidth + i, 0, 2);
    }
    (column + kLanes < g.columns ? multiply_rows<2> : multiply_rows<1>)(g, g.b + offset, column);
  }
}

constexpr SmallGemmKernels kTable{multiply};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const SmallGemmKernels& kernel_table<SmallGemmKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
