#pragma once

// What a constant's values say about the rewrites that are safe on it.

#include <limits>

#include "fusee/tensor.h"

namespace fusee::detail {

// The least and the greatest magnitude, leaving zeros out. `largest` is not finite if an element
// is not.
struct Magnitudes {
  double smallest = std::numeric_limits<double>::infinity();
  double largest = 0;
};

// Of real floats, with any strides.
Magnitudes magnitudes_of(const Tensor& values);

// Whether the elements are integers, or up to 12-bit multiples of one power of two, as in a box
// filter or a binomial blur. Their products with small integers add up with no rounding, and
// models rely on that when they count. `largest` is their greatest magnitude.
bool is_fixed_point(const Tensor& values, double largest);

}  // namespace fusee::detail
