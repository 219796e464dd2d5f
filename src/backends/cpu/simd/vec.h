// The vector type of the instruction set being compiled for. Only files in kernels/ include this,
// and they put their code in `namespace fusee::detail::cpu::FUSEE_TARGET`.
//
// Each set's header defines the same names:
//   Vec, IVec, Mask       kLanes floats, int32s and truth values; kRegisters of them fit at once
//   load, store           at any alignment
//   load_first(p, n)      touches only n floats, 0 <= n <= kLanes; the other lanes are zero
//   store_first(p, v, n)  likewise; first_lanes(n) is the mask of those lanes
//   fma(a, b, c)          a * b + c; fnma is c - a * b. The baseline rounds twice.
//   accumulate(s, a, b)   s = fma(a, b, s), kept in its register: for loops that use them all
//   min(a, b), max(a, b)  b when either is NaN, so max(zero(), x) lets a NaN in x through
//   round                 to the nearest, ties to even; to_int likewise, within int32's range
//   bits, from_bits       reinterpret; shift_right is arithmetic
//   select(m, a, b)       a where m holds; comparisons treat NaN as C++ does
//   reduce_max            unspecified when a lane is NaN
//   transpose(rows)       kLanes vectors, in place
#pragma once

#include <cstdint>

#include "backends/cpu/machine/isa.h"

#define FUSEE_INLINE [[gnu::always_inline]] inline
#ifdef FUSEE_TARGET_EMULATED
#define FUSEE_UNROLL  // Unrolled emulation is slow to compile, and its speed does not matter.
#else
#define FUSEE_UNROLL _Pragma("GCC unroll 32")
#endif

#include FUSEE_TARGET_HEADER

namespace fusee::detail::cpu::FUSEE_TARGET {

inline constexpr Isa kIsa = Isa::FUSEE_TARGET;

FUSEE_INLINE Vec zero() { return broadcast(0.0F); }
FUSEE_INLINE Vec operator-(Vec a) { return from_bits(bits(a) ^ broadcast_int(INT32_MIN)); }
FUSEE_INLINE Vec abs(Vec a) { return from_bits(bits(a) & broadcast_int(INT32_MAX)); }
FUSEE_INLINE Vec copysign(Vec magnitude, Vec sign) {
  return from_bits(bits(abs(magnitude)) | (bits(sign) & broadcast_int(INT32_MIN)));
}
FUSEE_INLINE Mask operator>(Vec a, Vec b) { return b < a; }
FUSEE_INLINE Mask operator>=(Vec a, Vec b) { return b <= a; }
FUSEE_INLINE Mask is_nan(Vec a) { return a != a; }  // NOLINT(misc-redundant-expression)

}  // namespace fusee::detail::cpu::FUSEE_TARGET
