#pragma once

#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

inline constexpr int kLine = 16;  // floats in a cache line

// A line that another core holds has to be taken from it, and not just shared. GCC writes the
// instruction only for a named processor, but those with AVX2 that lack it ignore it.
FUSEE_INLINE void prefetch_to_write(const void* p) {
#ifdef __AVX2__
  asm volatile("prefetchw (%0)" : : "r"(p));
#else
  __builtin_prefetch(p, 1);
#endif
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
