#pragma once

#include "backends/cpu/gemm/kernels/avx512/amx.h"
#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

// Each weight is multiplied in 16 bits by its block's scale, in 256ths of its column's. The high
// byte of that, rounded and offset, is the result.
inline void widen_nibbles(const float* panel, int64_t depth, const float* factors, float* bytes) {
  using Halves = uint16_t __attribute__((vector_size(4 * kLanes)));
  constexpr int kColumns = 2 * kLanes, kQuads = kBlockDepth / 4;
  const auto halves = [](IVec words) { return reinterpret_cast<Halves>(words.raw); };
  for (int64_t k = 0; k < depth; k += kBlockDepth) {
    const IVec both = bits(load(panel));
    const IVec scales[2] = {shift_left<16>(both), both & broadcast_int(-0x10000)};
    panel += kLanes;
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v) {
      const IVec ratio = to_int(from_bits(scales[v]) * load(factors + v * kLanes));
      const Halves times = halves(shift_left<16>(ratio) | (ratio & broadcast_int(0xFFFF)));
      const Halves plus = 0x8080 - times * 8;
      FUSEE_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        const Halves nibbles = halves(bits(load(panel + quad / 2 * kColumns + v * kLanes)));
        const int shift = quad % 2 * 4;
        const Halves even = (nibbles >> shift & 15) * times + plus;
        const Halves odd = (nibbles >> (shift + 8) & 15) * times + plus;
        const Halves pairs = even >> 8 | (odd & 0xFF00);
        __builtin_memcpy(bytes + quad * kColumns + v * kLanes, &pairs, sizeof pairs);
      }
    }
    panel += kQuads / 2 * kColumns, bytes += kQuads * kColumns;
  }
  if (depth % kAmxBytes != 0) __builtin_memset(bytes, 0x80, kColumns * kBlockDepth);
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
