// The instructions of AVX512-BF16 and AMX. Their arithmetic on floats rounds to the nearest, and
// takes denormal operands and results for zero.
//
//   round_pairs(a, b)                 the lanes of a and then of b as bfloat16, two in each lane
//   add_bfloat16_pairs(s, w, x)       adds to each lane of s the products of both halves of w and x
//   configure_tiles(shapes)           gives the eight tiles their shapes, and zeros them
//   release_tiles()                   leaves them with none, so that Linux need not save them
//   zero_tile<t>()
//   load_tile<t>(p, stride)           the stride counts words; store_tile likewise
//   multiply_tiles<dot, c, a, b>()    c += a * b, where each word of a and b holds several depths
//
// They are written as assembly, so no compiler flag lets these instructions into other code. GCC's
// intrinsics for AMX also fail to say which memory they read.
#pragma once

#include "backends/cpu/simd/vec.h"
#include "core/sanitizer.h"

#define FUSEE_INLINE_LAMBDA __attribute__((always_inline))

namespace fusee::detail::cpu::FUSEE_TARGET {

// What the words of a and b hold.
enum class Dot : uint8_t { bfloat16, signed_by_unsigned, unsigned_by_signed, unsigned_by_unsigned };

// The operand of ldtilecfg.
struct alignas(64) TileShapes {
  uint8_t palette = 1;
  uint8_t first_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};
static_assert(sizeof(TileShapes) == 64);

#ifndef FUSEE_TARGET_EMULATED

FUSEE_INLINE Vec round_pairs(Vec a, Vec b) {
  Vec pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(a.raw), "v"(b.raw));
  return pairs;
}

FUSEE_INLINE void add_bfloat16_pairs(Vec& sums, Vec w, Vec x) {
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(w.raw), "v"(x.raw));
}

// AddressSanitizer cannot see into assembly, so in its builds both ends of each row are read.
inline thread_local TileShapes sanitized_shapes;

template <int t>
FUSEE_INLINE void show_to_sanitizer(const float* p, int64_t stride) {
  if constexpr (guards_each_block) {
    for (int row = 0; row < sanitized_shapes.rows[t]; ++row) {
      const auto* bytes = reinterpret_cast<const volatile uint8_t*>(p + row * stride);
      [[maybe_unused]] const uint8_t ends[] = {bytes[0], bytes[sanitized_shapes.row_bytes[t] - 1]};
    }
  }
}

// The compiler knows nothing of the tiles. It keeps these in order because they are volatile.
FUSEE_INLINE void configure_tiles(const TileShapes& shapes) {
  if constexpr (guards_each_block) sanitized_shapes = shapes;
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}

FUSEE_INLINE void release_tiles() { asm volatile("tilerelease"); }

template <int t>
FUSEE_INLINE void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(t));
}

template <int t>
FUSEE_INLINE void load_tile(const float* p, int64_t stride) {
  show_to_sanitizer<t>(p, stride);
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(p), "r"(stride), "i"(t) : "memory");
}

template <int t>
FUSEE_INLINE void store_tile(float* p, int64_t stride) {
  show_to_sanitizer<t>(p, stride);
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(p), "r"(stride), "i"(t) : "memory");
}

template <Dot dot, int c, int a, int b>
FUSEE_INLINE void multiply_tiles() {
  if constexpr (dot == Dot::bfloat16) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b));
  } else if constexpr (dot == Dot::signed_by_unsigned) {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b));
  } else if constexpr (dot == Dot::unsigned_by_unsigned) {
    asm volatile("tdpbuud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(c), "i"(a), "i"(b));
  }
}

#endif

}  // namespace fusee::detail::cpu::FUSEE_TARGET

#ifdef FUSEE_TARGET_EMULATED
#include "support/matrix_emulation.h"
#endif
