#pragma once

#include <cstdint>

#include "fusee/error.h"

namespace fusee::detail {

[[noreturn]] inline void refuse_overflow() { throw InputError("A size does not fit in 64 bits."); }

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) refuse_overflow();
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) refuse_overflow();
  return product;
}

// For a count that is not negative and a positive divisor.
constexpr int64_t ceil_div(int64_t count, int64_t divisor) {
  return count / divisor + (count % divisor != 0 ? 1 : 0);
}

inline int64_t round_up(int64_t count, int64_t multiple) {
  return checked_mul(ceil_div(count, multiple), multiple);
}

}  // namespace fusee::detail
