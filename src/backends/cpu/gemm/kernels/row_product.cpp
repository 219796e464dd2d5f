// L2 delivers one stream faster than several, so this reads the panels in the order they lie, and
// keeps eight sums in flight by dealing the depth out among them.

#include "backends/cpu/gemm/kernels/row_product.h"

#include "backends/cpu/gemm/kernels/epilogue.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kVectors = kRegisters / 8;  // In a panel's row, as fma.cpp packs it.
constexpr int kWidth = kVectors * kLanes;
constexpr int kParts = 8 / kVectors;
constexpr int kAhead = 16 * kLine;

FUSEE_INLINE void add_products(Vec (&sums)[kVectors], float a, const float* b) {
  FUSEE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    if (v * kLanes % kLine == 0) __builtin_prefetch(b + v * kLanes + kAhead);
    sums[v] = fma(broadcast(a), load(b + v * kLanes), sums[v]);
  }
}

void multiply(const GemmBlock& g) {
  const float* a = g.a;
  const int64_t depth = g.depth;
  for (int64_t column = 0; column < g.columns; column += kWidth) {
    Vec sums[kParts][kVectors];
    FUSEE_UNROLL
    for (auto& part : sums) {
      FUSEE_UNROLL
      for (Vec& sum : part) sum = zero();
    }
    const float* b = g.b + column / kWidth * g.panel_stride;
    int64_t k = 0;
    for (; k + kParts <= depth; k += kParts, b += kParts * kWidth) {
      FUSEE_UNROLL
      for (int part = 0; part < kParts; ++part) {
        add_products(sums[part], a[k + part], b + part * kWidth);
      }
    }
    for (; k < depth; ++k, b += kWidth) add_products(sums[0], a[k], b);
    Vec total[1][kVectors];
    FUSEE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      total[0][v] = sums[0][v];
      FUSEE_UNROLL
      for (int part = 1; part < kParts; ++part) total[0][v] = total[0][v] + sums[part][v];
    }
    apply_epilogue(g, total, 0, column);
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const RowProductKernels& kernel_table<RowProductKernels, FUSEE_TARGET::kIsa>() {
  static constexpr RowProductKernels kTable{.multiply = FUSEE_TARGET::multiply};
  return kTable;
}

}  // namespace fusee::detail::cpu
