#pragma once

// The filters that resizing and grid sampling share.

#include "ir/builder.h"

namespace fusee::detail::aten {

// Keys' cubic at a distance that is not negative, with this slope at 1.
inline Value cubic_filter(Value distance, double slope) {
  const Value near = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1;
  const Value far = (((distance - 5) * distance + 8) * distance - 4) * slope;
  return select(distance >= 2, scalar_like(distance, 0), select(distance < 1, near, far));
}

// [T, M], both floating: the whole places that each of M points is read from, and their weights.
struct Taps {
  Value places;
  Value weights;
};

// For points that lie `fraction` past the whole places `below`.
inline Taps taps_around(Value below, Value fraction, bool cubic) {
  Value offset = unsqueeze(convert(iota(*below.graph, cubic ? 4 : 2), below.dtype()), 1);
  if (!cubic) return {below + offset, select(offset > 0, fraction, 1 - fraction)};
  offset = offset - 1;
  return {below + offset, cubic_filter(apply(Fn::abs, fraction - offset), -0.75)};
}

}  // namespace fusee::detail::aten
