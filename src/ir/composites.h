#pragma once

#include "ir/builder.h"

namespace fusee::detail {

// The largest element on some axes, and -inf where they are empty.
Value peak(Value x, const Axes& axes);

// x less its mean. A large mean's rounding error can exceed the spread around it, so the mean of
// the deviations is taken out as well.
Value centred(Value x, const Axes& axes);

bool is_composite(const Op& op);

// A composite's value, from primitives alone. This is the composite's definition.
Value expand_composite(const Op& op, std::span<const Value> operands);

}  // namespace fusee::detail
