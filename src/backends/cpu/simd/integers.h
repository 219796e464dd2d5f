// Arithmetic on the bytes and halves within the vector type's 32-bit lanes.
//
//   multiply_pairs      gives in each 16-bit half the sum of the products of two unsigned bytes of
//                       w with two signed bytes of x. That sum must fit in 16 bits.
//   add_int16(s, h)     adds the halves apart, and wraps
//   add_int16_pairs     adds to each lane of s the products of the signed halves of the other two
//   join_halves(s)      the sum of each lane's two signed halves
//   add_halves(s, h)    s + join_halves(h)
//   add_quads(s, w, x)  adds all four products to the whole lane: VNNI's instruction, if kHasQuads
//   load_float16(p)     kLanes of them, widened
//   store_bytes(p, v)   the lanes of four vectors, each from 0 to 255, in order
#pragma once

#include "backends/cpu/simd/vec.h"

#ifdef FUSEE_TARGET_EMULATED
#include <simde/x86/avx512/dpbusd.h>
#endif

namespace fusee::detail::cpu::FUSEE_TARGET {

inline constexpr bool kHasQuads = kIsa >= Isa::avx2;

#if defined(__AVX2__) && defined(__FMA__) && !defined(FUSEE_TARGET_EMULATED)

// These are the same instructions at either width. They are volatile for the reason that
// `accumulate` is.
FUSEE_INLINE IVec multiply_pairs(IVec w, IVec x) {
  IVec products;
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(products.raw) : "v"(w.raw), "v"(x.raw));
  return products;
}

FUSEE_INLINE IVec add_int16(IVec sums, IVec halves) {
  asm volatile("vpaddw %2, %1, %0" : "=v"(sums.raw) : "v"(sums.raw), "v"(halves.raw));
  return sums;
}

FUSEE_INLINE IVec add_int16_pairs(IVec sums, IVec a, IVec b) {
  IVec products;
  asm volatile("vpmaddwd %2, %1, %0" : "=v"(products.raw) : "v"(a.raw), "v"(b.raw));
  asm volatile("vpaddd %1, %0, %0" : "+v"(sums.raw) : "v"(products.raw));
  return sums;
}

FUSEE_INLINE IVec join_halves(IVec sums) {
  asm("vpmaddwd %2, %1, %0" : "=v"(sums.raw) : "v"(sums.raw), "vm"(broadcast_int(0x10001).raw));
  return sums;
}

FUSEE_INLINE IVec add_halves(IVec sums, IVec halves) {
  // In memory, for a full tile leaves them no register.
  using Ones = int16_t __attribute__((vector_size(4 * kLanes)));
  static constexpr Ones kOnes = Ones{} + 1;
  asm volatile("vpmaddwd %1, %0, %0" : "+v"(halves.raw) : "m"(kOnes));
  asm volatile("vpaddd %1, %0, %0" : "+v"(sums.raw) : "v"(halves.raw));
  return sums;
}

FUSEE_INLINE IVec add_quads(IVec sums, IVec w, IVec x) {
#ifdef __AVX512F__
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(w.raw), "v"(x.raw));
#else
  // Without the prefix, an assembler takes AVX-512's encoding at this width too.
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(w.raw), "x"(x.raw));
#endif
  return sums;
}

// Every processor with AVX2 has F16C, which is older.
FUSEE_INLINE Vec load_float16(const void* p) {
  Vec wide;
  asm("vcvtph2ps %1, %0" : "=v"(wide.raw) : "m"(*static_cast<const char (*)[2 * kLanes]>(p)));
  return wide;
}

#else

using Halves = uint16_t __attribute__((vector_size(4 * kLanes)));
using SignedHalves = int16_t __attribute__((vector_size(4 * kLanes)));

FUSEE_INLINE IVec multiply_pairs(IVec w, IVec x) {
  const auto high_byte = [](Halves both) {
    return reinterpret_cast<Halves>(reinterpret_cast<SignedHalves>(both) >> 8);
  };
  const auto weights = reinterpret_cast<Halves>(w.raw), values = reinterpret_cast<Halves>(x.raw);
  const Halves products =
      (weights & 0xFF) * high_byte(values << 8) + (weights >> 8) * high_byte(values);
  return {reinterpret_cast<decltype(w.raw)>(products)};
}

FUSEE_INLINE IVec add_int16(IVec sums, IVec halves) {
  return {reinterpret_cast<decltype(sums.raw)>(reinterpret_cast<Halves>(sums.raw) +
                                               reinterpret_cast<Halves>(halves.raw))};
}

FUSEE_INLINE IVec add_int16_pairs(IVec sums, IVec a, IVec b) {
  using Wide = int32_t __attribute__((vector_size(4 * kLanes)));
  const auto low = [](IVec x) {
    return reinterpret_cast<Wide>(shift_right<16>(shift_left<16>(x)).raw);
  };
  const auto high = [](IVec x) { return reinterpret_cast<Wide>(shift_right<16>(x).raw); };
  return sums + IVec{reinterpret_cast<decltype(sums.raw)>(low(a) * low(b))} +
         IVec{reinterpret_cast<decltype(sums.raw)>(high(a) * high(b))};
}

FUSEE_INLINE IVec join_halves(IVec sums) {
  return shift_right<16>(shift_left<16>(sums)) + shift_right<16>(sums);
}

FUSEE_INLINE IVec add_halves(IVec sums, IVec halves) { return sums + join_halves(halves); }

#ifdef FUSEE_TARGET_EMULATED
FUSEE_INLINE IVec add_quads(IVec sums, IVec w, IVec x) {
  return {simde_mm512_dpbusd_epi32(sums.raw, w.raw, x.raw)};
}
#else
IVec add_quads(IVec sums, IVec w, IVec x);  // No kernel of these sets calls it.
#endif

FUSEE_INLINE Vec load_float16(const void* p) {
  using Source = uint16_t __attribute__((vector_size(2 * kLanes)));
  using Widened = uint32_t __attribute__((vector_size(4 * kLanes)));
  Source source;
  __builtin_memcpy(&source, p, sizeof source);
  const IVec half{reinterpret_cast<decltype(IVec::raw)>(__builtin_convertvector(source, Widened))};
  const IVec magnitude = half & broadcast_int(0x7FFF), shifted = shift_left<13>(magnitude);
  const Vec count = to_float(magnitude);
  Vec wide = from_bits(shifted + broadcast_int(0x38000000));
  wide = select(count < broadcast(0x400), count * broadcast(0x1p-24F), wide);
  wide = select(count < broadcast(0x7C00), wide, from_bits(shifted + broadcast_int(0x70000000)));
  return copysign(wide, from_bits(shift_left<16>(half)));
}

#endif

FUSEE_INLINE void store_bytes(uint8_t* p, const IVec (&v)[4]) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(FUSEE_TARGET_EMULATED)
  const __m256i mixed = _mm256_packus_epi16(_mm256_packs_epi32(v[0].raw, v[1].raw),
                                            _mm256_packs_epi32(v[2].raw, v[3].raw));
  _mm256_storeu_si256(
      reinterpret_cast<__m256i*>(p),
      _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#elif defined(__AVX512F__) && !defined(FUSEE_TARGET_EMULATED)
  const __m512i mixed = _mm512_packus_epi16(_mm512_packs_epi32(v[0].raw, v[1].raw),
                                            _mm512_packs_epi32(v[2].raw, v[3].raw));
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  _mm512_storeu_si512(p, _mm512_permutexvar_epi32(order, mixed));
#else
  using Wide = int32_t __attribute__((vector_size(4 * kLanes)));
  using Bytes = uint8_t __attribute__((vector_size(kLanes)));
  FUSEE_UNROLL
  for (int i = 0; i < 4; ++i, p += kLanes) {
    const Bytes bytes = __builtin_convertvector(reinterpret_cast<Wide>(v[i].raw), Bytes);
    __builtin_memcpy(p, &bytes, kLanes);
  }
#endif
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
