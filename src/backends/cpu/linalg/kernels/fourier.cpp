#include "backends/cpu/linalg/kernels/fourier.h"

#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

struct FloatLanes {
  using Number = Vec;
  using Scalar = float;
  FUSEE_INLINE static Vec spread(float x) { return broadcast(x); }
};

void into_lanes(Vec* to, const float* from, int64_t length, int64_t rows) {
  for (int64_t i = 0; i < length; i += kLanes) {
    const auto count = static_cast<int>(length - i < kLanes ? length - i : kLanes);
    Vec square[kLanes];
    FUSEE_UNROLL
    for (int row = 0; row < kLanes; ++row) {
      const float* at = from + (row < rows ? row : 0) * length + i;
      square[row] = count == kLanes ? load(at) : load_first(at, count);
    }
    transpose(square);
    FUSEE_UNROLL
    for (int k = 0; k < kLanes; ++k) to[i + k] = square[k];
  }
}

void out_of_lanes(float* to, const Vec* from, int64_t length, int64_t rows) {
  for (int64_t i = 0; i < length; i += kLanes) {
    const auto count = static_cast<int>(length - i < kLanes ? length - i : kLanes);
    Vec square[kLanes];
    FUSEE_UNROLL
    for (int k = 0; k < kLanes; ++k) square[k] = from[i + k];
    transpose(square);
    FUSEE_UNROLL
    for (int row = 0; row < kLanes; ++row) {
      if (row < rows) store_first(to + row * length + i, square[row], count);
    }
  }
}

void transform(const FourierRows& r) {
  Vec* signal = reinterpret_cast<Vec*>(r.buffers);
  into_lanes(signal, r.in, r.in_length, r.rows);
  eval::FourierPasses<FloatLanes> passes(*r.tables, signal, signal + r.buffer_length);
  out_of_lanes(r.out, passes.run(), r.out_length, r.rows);
}

constexpr FourierKernels kTable{kLanes, transform};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const FourierKernels& kernel_table<FourierKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
