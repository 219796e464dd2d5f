#pragma once

// What threads need of the processor that standard C++ does not offer.

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace fusee::detail {

// `relax` tells the core that this is a spin loop. The float mode is a thread's rounding and its
// treatment of subnormals; <cfenv> would save the x87 state too, which costs more than a step.
#ifdef __x86_64__

inline void relax() { _mm_pause(); }
inline uint32_t float_mode() { return _mm_getcsr() & ~uint32_t{_MM_EXCEPT_MASK}; }
inline void set_float_mode(uint32_t mode) { _mm_setcsr(mode); }

#elif defined(__aarch64__)

inline void relax() { asm volatile("isb"); }
inline uint32_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return static_cast<uint32_t>(mode);
}
inline void set_float_mode(uint32_t mode) { asm volatile("msr fpcr, %0" ::"r"(uint64_t{mode})); }

#else

inline void relax() {}
inline uint32_t float_mode() { return std::fegetround(); }
inline void set_float_mode(uint32_t mode) { std::fesetround(static_cast<int>(mode)); }

#endif

}  // namespace fusee::detail
