#pragma once

// Sizes that depend on data, assertions and random numbers, as free functions.

#include "ir/builder.h"

namespace fusee::detail {

inline constexpr Range any_integer{Range::lowest, Range::highest};

// The one element of an integer or bool value. Unless the graph shows what it is, it becomes a new
// symbol, and a call at which it is outside `range` is refused.
Size size_from(Value value, Range range = any_integer);

// Refuses a call, with this message, unless every element of `condition` is other than zero.
void assert_all(Value condition, std::string message);

// The row-major position of each true element of a bool value.
Value true_positions(Value mask);

// New values each time: int64 bits, or float32 or float64 that are uniform in [0, 1).
Value random_values(Graph& graph, DType dtype, const Shape& shape);

}  // namespace fusee::detail
