// The vector type on AVX2 with FMA. vec.h says what each function means.
#pragma once

#include <immintrin.h>

namespace fusee::detail::cpu::FUSEE_TARGET {

inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;

struct Vec {
  __m256 raw;
};
struct IVec {
  __m256i raw;
};
struct Mask {
  __m256 raw;
};

FUSEE_INLINE Vec broadcast(float x) { return {_mm256_set1_ps(x)}; }
FUSEE_INLINE Vec load(const float* p) { return {_mm256_loadu_ps(p)}; }
FUSEE_INLINE void store(float* p, Vec a) { _mm256_storeu_ps(p, a.raw); }
FUSEE_INLINE Mask first_lanes(int n) {
  const __m256i lane = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return {_mm256_castsi256_ps(_mm256_cmpgt_epi32(_mm256_set1_epi32(n), lane))};
}
FUSEE_INLINE Vec load_first(const float* p, int n) {
  return {_mm256_maskload_ps(p, _mm256_castps_si256(first_lanes(n).raw))};
}
// AMD's masked store is microcoded, and slower than these branches.
FUSEE_INLINE void store_first(float* p, Vec a, int n) {
  if (n == kLanes) {
    store(p, a);
    return;
  }
  __m128 rest = _mm256_castps256_ps128(a.raw);
  if ((n & 4) != 0) {
    _mm_storeu_ps(p, rest);
    rest = _mm256_extractf128_ps(a.raw, 1);
    p += 4;
  }
  if ((n & 2) != 0) {
    _mm_storeu_si64(p, _mm_castps_si128(rest));
    rest = _mm_movehl_ps(rest, rest);
    p += 2;
  }
  if ((n & 1) != 0) *p = _mm_cvtss_f32(rest);
}

FUSEE_INLINE Vec operator+(Vec a, Vec b) { return {_mm256_add_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec operator-(Vec a, Vec b) { return {_mm256_sub_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec operator*(Vec a, Vec b) { return {_mm256_mul_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec operator/(Vec a, Vec b) { return {_mm256_div_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec fma(Vec a, Vec b, Vec c) { return {_mm256_fmadd_ps(a.raw, b.raw, c.raw)}; }
// Given the intrinsic, GCC moves sums between registers and spills some from a full register tile.
FUSEE_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
}
FUSEE_INLINE Vec fnma(Vec a, Vec b, Vec c) { return {_mm256_fnmadd_ps(a.raw, b.raw, c.raw)}; }
FUSEE_INLINE Vec min(Vec a, Vec b) { return {_mm256_min_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec max(Vec a, Vec b) { return {_mm256_max_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec sqrt(Vec a) { return {_mm256_sqrt_ps(a.raw)}; }
FUSEE_INLINE Vec round(Vec a) {
  return {_mm256_round_ps(a.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
}
FUSEE_INLINE Vec floor(Vec a) {
  return {_mm256_round_ps(a.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
}

FUSEE_INLINE Mask operator<(Vec a, Vec b) { return {_mm256_cmp_ps(a.raw, b.raw, _CMP_LT_OQ)}; }
FUSEE_INLINE Mask operator<=(Vec a, Vec b) { return {_mm256_cmp_ps(a.raw, b.raw, _CMP_LE_OQ)}; }
FUSEE_INLINE Mask operator==(Vec a, Vec b) { return {_mm256_cmp_ps(a.raw, b.raw, _CMP_EQ_OQ)}; }
FUSEE_INLINE Mask operator!=(Vec a, Vec b) { return {_mm256_cmp_ps(a.raw, b.raw, _CMP_NEQ_UQ)}; }
FUSEE_INLINE Mask operator&(Mask a, Mask b) { return {_mm256_and_ps(a.raw, b.raw)}; }
FUSEE_INLINE Mask operator|(Mask a, Mask b) { return {_mm256_or_ps(a.raw, b.raw)}; }
FUSEE_INLINE bool any(Mask m) { return _mm256_movemask_ps(m.raw) != 0; }
FUSEE_INLINE Vec select(Mask m, Vec a, Vec b) { return {_mm256_blendv_ps(b.raw, a.raw, m.raw)}; }

FUSEE_INLINE IVec broadcast_int(int32_t x) { return {_mm256_set1_epi32(x)}; }
FUSEE_INLINE IVec bits(Vec a) { return {_mm256_castps_si256(a.raw)}; }
FUSEE_INLINE Vec from_bits(IVec a) { return {_mm256_castsi256_ps(a.raw)}; }
FUSEE_INLINE IVec to_int(Vec a) { return {_mm256_cvtps_epi32(a.raw)}; }
FUSEE_INLINE Vec to_float(IVec a) { return {_mm256_cvtepi32_ps(a.raw)}; }
FUSEE_INLINE IVec operator+(IVec a, IVec b) { return {_mm256_add_epi32(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator-(IVec a, IVec b) { return {_mm256_sub_epi32(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator&(IVec a, IVec b) { return {_mm256_and_si256(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator|(IVec a, IVec b) { return {_mm256_or_si256(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator^(IVec a, IVec b) { return {_mm256_xor_si256(a.raw, b.raw)}; }
template <int n>
FUSEE_INLINE IVec shift_left(IVec a) {
  return {_mm256_slli_epi32(a.raw, n)};
}
template <int n>
FUSEE_INLINE IVec shift_right(IVec a) {
  return {_mm256_srai_epi32(a.raw, n)};
}

FUSEE_INLINE float reduce_sum(Vec a) {
  __m128 x = _mm_add_ps(_mm256_castps256_ps128(a.raw), _mm256_extractf128_ps(a.raw, 1));
  x = _mm_add_ps(x, _mm_movehl_ps(x, x));
  return _mm_cvtss_f32(_mm_add_ss(x, _mm_movehdup_ps(x)));
}
FUSEE_INLINE float reduce_max(Vec a) {
  __m128 x = _mm_max_ps(_mm256_castps256_ps128(a.raw), _mm256_extractf128_ps(a.raw, 1));
  x = _mm_max_ps(x, _mm_movehl_ps(x, x));
  return _mm_cvtss_f32(_mm_max_ss(x, _mm_movehdup_ps(x)));
}

FUSEE_INLINE void transpose(Vec (&rows)[kLanes]) {
  // First each 4 x 4 block within its 128 bits, then the blocks.
  __m256 t[kLanes];
  FUSEE_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    const __m256 a = _mm256_unpacklo_ps(rows[i].raw, rows[i + 1].raw);
    const __m256 b = _mm256_unpackhi_ps(rows[i].raw, rows[i + 1].raw);
    const __m256 c = _mm256_unpacklo_ps(rows[i + 2].raw, rows[i + 3].raw);
    const __m256 d = _mm256_unpackhi_ps(rows[i + 2].raw, rows[i + 3].raw);
    t[i] = _mm256_shuffle_ps(a, c, 0x44);
    t[i + 1] = _mm256_shuffle_ps(a, c, 0xEE);
    t[i + 2] = _mm256_shuffle_ps(b, d, 0x44);
    t[i + 3] = _mm256_shuffle_ps(b, d, 0xEE);
  }
  FUSEE_UNROLL
  for (int i = 0; i < 4; ++i) {
    rows[i].raw = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
    rows[i + 4].raw = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
  }
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
