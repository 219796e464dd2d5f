#include "backends/cpu/gemm/kernels/gemv.h"

#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

template <int rows>
FUSEE_INLINE void dot_rows(float* out, const float* a, int64_t stride, const float* x,
                           int64_t depth) {
  Vec sums[rows][2];
  FUSEE_UNROLL
  for (auto& pair : sums) pair[0] = pair[1] = zero();
  int64_t k = 0;
  for (; k + 2 * kLanes <= depth; k += 2 * kLanes) {
    const Vec low = load(x + k), high = load(x + k + kLanes);
    FUSEE_UNROLL
    for (int r = 0; r < rows; ++r) {
      sums[r][0] = fma(load(a + r * stride + k), low, sums[r][0]);
      sums[r][1] = fma(load(a + r * stride + k + kLanes), high, sums[r][1]);
    }
  }
  for (; k < depth; k += kLanes) {
    const int count = depth - k < kLanes ? static_cast<int>(depth - k) : kLanes;
    const Vec rest = load_first(x + k, count);
    FUSEE_UNROLL
    for (int r = 0; r < rows; ++r) {
      sums[r][0] = fma(load_first(a + r * stride + k, count), rest, sums[r][0]);
    }
  }
  FUSEE_UNROLL
  for (int r = 0; r < rows; ++r) out[r] = reduce_sum(sums[r][0] + sums[r][1]);
}

void multiply(float* out, const float* a, int64_t stride, int64_t rows, const float* x,
              int64_t depth) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) dot_rows<4>(out + row, a + row * stride, stride, x, depth);
  for (; row < rows; ++row) dot_rows<1>(out + row, a + row * stride, stride, x, depth);
}

constexpr GemvKernels kTable{multiply};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const GemvKernels& kernel_table<GemvKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
