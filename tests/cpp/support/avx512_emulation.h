// The AVX-512 intrinsics that the vector type uses, on a processor without them: SIMDe's, and
// plain loops for those that it lacks.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <immintrin.h>
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/and.h>
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/div.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/fnmadd.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/or.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/slli.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/storeu.h>
#include <simde/x86/avx512/sub.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>
#include <simde/x86/avx512/xor.h>

namespace fusee::detail::cpu::avx512_emulated {

// Inside this namespace these names hide the compiler's own, which may be macros.
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtps_epi32
#undef _mm512_mask_storeu_ps
#undef _mm512_maskz_loadu_ps
#undef _mm512_reduce_add_ps
#undef _mm512_reduce_max_ps
#undef _mm512_roundscale_ps
#undef _mm512_shuffle_f32x4
#undef _mm512_shuffle_ps
#undef _mm512_srai_epi32

using Ints = int __attribute__((vector_size(64)));

inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const float* p) {
  __m512 a{};
  for (int i = 0; i < 16; ++i) {
    if ((mask >> i & 1) != 0) a[i] = p[i];
  }
  return a;
}

inline void _mm512_mask_storeu_ps(float* p, __mmask16 mask, __m512 a) {
  for (int i = 0; i < 16; ++i) {
    if ((mask >> i & 1) != 0) p[i] = a[i];
  }
}

inline __m512 _mm512_roundscale_ps(__m512 a, int mode) {
  const bool down = (mode & 3) == _MM_FROUND_TO_NEG_INF;
  for (int i = 0; i < 16; ++i) a[i] = down ? __builtin_floorf(a[i]) : __builtin_rintf(a[i]);
  return a;
}

inline __m512 _mm512_shuffle_ps(__m512 a, __m512 b, int order) {
  __m512 result{};
  for (int i = 0; i < 16; ++i) {
    result[i] = (i % 4 < 2 ? a : b)[i / 4 * 4 + (order >> (i % 4 * 2) & 3)];
  }
  return result;
}

inline __m512 _mm512_shuffle_f32x4(__m512 a, __m512 b, int order) {
  __m512 result{};
  for (int i = 0; i < 16; ++i) result[i] = (i < 8 ? a : b)[(order >> (i / 4 * 2) & 3) * 4 + i % 4];
  return result;
}

inline __m512i _mm512_cvtps_epi32(__m512 a) {
  Ints result{};
  for (int i = 0; i < 16; ++i) result[i] = _mm_cvtss_si32(_mm_set_ss(a[i]));
  return reinterpret_cast<__m512i>(result);
}

inline __m512 _mm512_cvtepi32_ps(__m512i a) {
  return __builtin_convertvector(reinterpret_cast<Ints>(a), __m512);
}

inline __m512i _mm512_srai_epi32(__m512i a, int n) {
  return reinterpret_cast<__m512i>(reinterpret_cast<Ints>(a) >> n);
}

inline float _mm512_reduce_add_ps(__m512 a) {
  for (int half = 8; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) a[i] += a[i + half];
  }
  return a[0];
}

inline float _mm512_reduce_max_ps(__m512 a) {
  float largest = a[0];
  for (int i = 1; i < 16; ++i) largest = largest > a[i] ? largest : a[i];
  return largest;
}

}  // namespace fusee::detail::cpu::avx512_emulated
