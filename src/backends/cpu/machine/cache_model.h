// What the tiling of dense kernels assumes about the caches. Sizes count floats.
#pragma once

#include <algorithm>

#include "backends/cpu/machine/machine.h"
#include "core/checked.h"

namespace fusee::detail::cpu {

inline constexpr int64_t kLineFloats = 16;

// To copy a float, as one of a run.
inline constexpr double kGatherCycles = 0.25;

inline int64_t l2_floats() { return cache_sizes().l2 / int64_t{sizeof(float)}; }

// Rounds up to an odd number of lines, so that rows this far apart fall in different cache sets.
inline int64_t staggered(int64_t floats) {
  return (ceil_div(floats, kLineFloats) | 1) * kLineFloats;
}

// The cycles lost by a tile that comes back to more than its half of L2. The further it outgrows
// L2 the more of it goes to memory, which also keeps scratch memory within a few times L2.
inline double spill_cycles(int64_t floats) {
  const auto excess = static_cast<double>(std::max<int64_t>(floats - l2_floats() / 2, 0));
  return 0.15 * excess * (1 + excess / static_cast<double>(l2_floats()));
}

}  // namespace fusee::detail::cpu
