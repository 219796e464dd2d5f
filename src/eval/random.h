#pragma once

// The generator behind `random`. It has no state, so any part of a tensor can be drawn by itself.

#include <cstdint>

#include "fusee/dtype.h"

namespace fusee::detail::eval {

// The bits at one position of a seed's stream, by SplitMix64.
constexpr uint64_t random_bits(uint64_t seed, uint64_t position) {
  uint64_t bits = seed + (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Fills elements `first` to `end - 1` of the dense result that starts at `out`.
void fill_random(DType dtype, uint64_t seed, void* out, int64_t first, int64_t end);

}  // namespace fusee::detail::eval
