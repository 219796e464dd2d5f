// Arithmetic on the bytes and halves within the vector type's 32-bit lanes.
//
//   add_pairs(s, w, x)  adds to each 16-bit half of s the products of two unsigned bytes of w with
//                       two signed bytes of x. Their sum must fit in 16 bits; the addition wraps.
//   join_halves(s)      the sum of each lane's two signed halves
//   add_quads(s, w, x)  adds all four products to the whole lane: AVX-512 VNNI's instruction
//   load_float16(p)     kLanes of them, widened
#pragma once

#include "backends/cpu/simd/vec.h"

#ifdef FUSEE_TARGET_EMULATED
#include <simde/x86/avx512/dpbusd.h>
#endif

namespace fusee::detail::cpu::FUSEE_TARGET {

#if defined(__AVX2__) && defined(__FMA__) && !defined(FUSEE_TARGET_EMULATED)

// These are the same instructions at either width. They are volatile for the reason that
// `accumulate` is.
FUSEE_INLINE IVec add_pairs(IVec sums, IVec w, IVec x) {
  IVec products;
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(products.raw) : "v"(w.raw), "v"(x.raw));
  asm volatile("vpaddw %2, %1, %0" : "=v"(sums.raw) : "v"(sums.raw), "v"(products.raw));
  return sums;
}

FUSEE_INLINE IVec join_halves(IVec sums) {
  asm("vpmaddwd %2, %1, %0" : "=v"(sums.raw) : "v"(sums.raw), "vm"(broadcast_int(0x10001).raw));
  return sums;
}

FUSEE_INLINE IVec add_quads(IVec sums, IVec w, IVec x) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(w.raw), "v"(x.raw));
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

FUSEE_INLINE IVec add_pairs(IVec sums, IVec w, IVec x) {
  const auto high_byte = [](Halves both) {
    return reinterpret_cast<Halves>(reinterpret_cast<SignedHalves>(both) >> 8);
  };
  const auto weights = reinterpret_cast<Halves>(w.raw), values = reinterpret_cast<Halves>(x.raw);
  const Halves products =
      (weights & 0xFF) * high_byte(values << 8) + (weights >> 8) * high_byte(values);
  return {reinterpret_cast<decltype(sums.raw)>(reinterpret_cast<Halves>(sums.raw) + products)};
}

FUSEE_INLINE IVec join_halves(IVec sums) {
  return shift_right<16>(shift_left<16>(sums)) + shift_right<16>(sums);
}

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

}  // namespace fusee::detail::cpu::FUSEE_TARGET
