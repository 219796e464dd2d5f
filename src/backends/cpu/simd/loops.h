// Plain loops, in a form that compilers vectorise for whichever instruction set is the target.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu::FUSEE_TARGET {

// Calls `body(i)` for each i below `count`. No call may read what another one writes.
// At -O2 GCC vectorises only a loop that needs no remainder and no test for aliasing.
template <int width = 32, class Body>
[[gnu::always_inline]] inline void for_each_independent(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + width <= count; i += width) {
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (int lane = 0; lane < width; ++lane) body(i + lane);
  }
  for (; i < count; ++i) body(i);
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
