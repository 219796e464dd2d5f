// The vector type on AVX-512 (F, DQ, BW and VL). vec.h says what each function means.
#pragma once

#ifdef FUSEE_TARGET_EMULATED
#include "support/avx512_emulation.h"
#else
// GCC 12 warns of the undefined vectors that its own intrinsics start from.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

namespace fusee::detail::cpu::FUSEE_TARGET {

inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;

struct Vec {
  __m512 raw;
};
struct IVec {
  __m512i raw;
};
struct Mask {
  __mmask16 raw;
};

FUSEE_INLINE Vec broadcast(float x) { return {_mm512_set1_ps(x)}; }
FUSEE_INLINE Vec load(const float* p) { return {_mm512_loadu_ps(p)}; }
FUSEE_INLINE void store(float* p, Vec a) { _mm512_storeu_ps(p, a.raw); }
FUSEE_INLINE Mask first_lanes(int n) { return {static_cast<__mmask16>((1U << n) - 1)}; }
FUSEE_INLINE Vec load_first(const float* p, int n) {
  return {_mm512_maskz_loadu_ps(first_lanes(n).raw, p)};
}
FUSEE_INLINE void store_first(float* p, Vec a, int n) {
  _mm512_mask_storeu_ps(p, first_lanes(n).raw, a.raw);
}

FUSEE_INLINE Vec operator+(Vec a, Vec b) { return {_mm512_add_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec operator-(Vec a, Vec b) { return {_mm512_sub_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec operator*(Vec a, Vec b) { return {_mm512_mul_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec operator/(Vec a, Vec b) { return {_mm512_div_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec fma(Vec a, Vec b, Vec c) { return {_mm512_fmadd_ps(a.raw, b.raw, c.raw)}; }
// Given the intrinsic, GCC moves sums between registers and spills some from a full register tile.
FUSEE_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
#ifdef FUSEE_TARGET_EMULATED
  sum = fma(a, b, sum);
#else
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
}
FUSEE_INLINE Vec fnma(Vec a, Vec b, Vec c) { return {_mm512_fnmadd_ps(a.raw, b.raw, c.raw)}; }
FUSEE_INLINE Vec min(Vec a, Vec b) { return {_mm512_min_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec max(Vec a, Vec b) { return {_mm512_max_ps(a.raw, b.raw)}; }
FUSEE_INLINE Vec sqrt(Vec a) { return {_mm512_sqrt_ps(a.raw)}; }
FUSEE_INLINE Vec round(Vec a) {
  return {_mm512_roundscale_ps(a.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
}
FUSEE_INLINE Vec floor(Vec a) {
  return {_mm512_roundscale_ps(a.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
}

FUSEE_INLINE Mask operator<(Vec a, Vec b) { return {_mm512_cmp_ps_mask(a.raw, b.raw, _CMP_LT_OQ)}; }
FUSEE_INLINE Mask operator<=(Vec a, Vec b) {
  return {_mm512_cmp_ps_mask(a.raw, b.raw, _CMP_LE_OQ)};
}
FUSEE_INLINE Mask operator==(Vec a, Vec b) {
  return {_mm512_cmp_ps_mask(a.raw, b.raw, _CMP_EQ_OQ)};
}
FUSEE_INLINE Mask operator!=(Vec a, Vec b) {
  return {_mm512_cmp_ps_mask(a.raw, b.raw, _CMP_NEQ_UQ)};
}
FUSEE_INLINE Mask operator&(Mask a, Mask b) { return {static_cast<__mmask16>(a.raw & b.raw)}; }
FUSEE_INLINE Mask operator|(Mask a, Mask b) { return {static_cast<__mmask16>(a.raw | b.raw)}; }
FUSEE_INLINE bool any(Mask m) { return m.raw != 0; }
FUSEE_INLINE Vec select(Mask m, Vec a, Vec b) {
  return {_mm512_mask_blend_ps(m.raw, b.raw, a.raw)};
}

FUSEE_INLINE IVec broadcast_int(int32_t x) { return {_mm512_set1_epi32(x)}; }
FUSEE_INLINE IVec bits(Vec a) { return {_mm512_castps_si512(a.raw)}; }
FUSEE_INLINE Vec from_bits(IVec a) { return {_mm512_castsi512_ps(a.raw)}; }
FUSEE_INLINE IVec to_int(Vec a) { return {_mm512_cvtps_epi32(a.raw)}; }
FUSEE_INLINE Vec to_float(IVec a) { return {_mm512_cvtepi32_ps(a.raw)}; }
FUSEE_INLINE IVec operator+(IVec a, IVec b) { return {_mm512_add_epi32(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator-(IVec a, IVec b) { return {_mm512_sub_epi32(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator&(IVec a, IVec b) { return {_mm512_and_si512(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator|(IVec a, IVec b) { return {_mm512_or_si512(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator^(IVec a, IVec b) { return {_mm512_xor_si512(a.raw, b.raw)}; }
template <int n>
FUSEE_INLINE IVec shift_left(IVec a) {
  return {_mm512_slli_epi32(a.raw, n)};
}
template <int n>
FUSEE_INLINE IVec shift_right(IVec a) {
  return {_mm512_srai_epi32(a.raw, n)};
}

FUSEE_INLINE float reduce_sum(Vec a) { return _mm512_reduce_add_ps(a.raw); }
FUSEE_INLINE float reduce_max(Vec a) { return _mm512_reduce_max_ps(a.raw); }

FUSEE_INLINE void transpose(Vec (&rows)[kLanes]) {
  // First each 4 x 4 block within its 128 bits, then the blocks.
  __m512 t[kLanes];
  FUSEE_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    const __m512 a = _mm512_unpacklo_ps(rows[i].raw, rows[i + 1].raw);
    const __m512 b = _mm512_unpackhi_ps(rows[i].raw, rows[i + 1].raw);
    const __m512 c = _mm512_unpacklo_ps(rows[i + 2].raw, rows[i + 3].raw);
    const __m512 d = _mm512_unpackhi_ps(rows[i + 2].raw, rows[i + 3].raw);
    t[i] = _mm512_shuffle_ps(a, c, 0x44);
    t[i + 1] = _mm512_shuffle_ps(a, c, 0xEE);
    t[i + 2] = _mm512_shuffle_ps(b, d, 0x44);
    t[i + 3] = _mm512_shuffle_ps(b, d, 0xEE);
  }
  FUSEE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const __m512 a = _mm512_shuffle_f32x4(t[i], t[i + 4], 0x88);
    const __m512 b = _mm512_shuffle_f32x4(t[i], t[i + 4], 0xDD);
    const __m512 c = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0x88);
    const __m512 d = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0xDD);
    rows[i].raw = _mm512_shuffle_f32x4(a, c, 0x88);
    rows[i + 4].raw = _mm512_shuffle_f32x4(b, d, 0x88);
    rows[i + 8].raw = _mm512_shuffle_f32x4(a, c, 0xDD);
    rows[i + 12].raw = _mm512_shuffle_f32x4(b, d, 0xDD);
  }
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
