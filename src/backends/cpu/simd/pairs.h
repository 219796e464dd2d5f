// Vectors whose neighbouring lanes belong together.
#pragma once

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

// p[0], p[1], p[0], p[1]...
FUSEE_INLINE Vec broadcast_pair(const float* p) {
  using Pairs = uint64_t __attribute__((vector_size(sizeof(Vec))));
  uint64_t pair = 0;
  __builtin_memcpy(&pair, p, sizeof pair);
  return __builtin_bit_cast(Vec, Pairs{} + pair);
}

// The sums of neighbouring lanes: first those of `a`, then those of `b`.
FUSEE_INLINE Vec sum_neighbours(Vec a, Vec b) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(FUSEE_TARGET_EMULATED)
  // For the loop below GCC would take four permutations across halves, which are slow on AMD.
  const __m256 sums =
      _mm256_add_ps(_mm256_shuffle_ps(a.raw, b.raw, 0x88), _mm256_shuffle_ps(a.raw, b.raw, 0xDD));
  return {_mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(sums), 0xD8))};
#else
  float lanes[2 * kLanes], sums[kLanes];
  store(lanes, a);
  store(lanes + kLanes, b);
  for_each_independent<kLanes>(kLanes,
                               [&](int64_t i) { sums[i] = lanes[2 * i] + lanes[2 * i + 1]; });
  return load(sums);
#endif
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
