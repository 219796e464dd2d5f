#pragma once

#include "ir/graph.h"

namespace fusee::detail {

// The type of an operator's result. What cannot be proved of the sizes is required of `graph`.
// Throws `Error` if the operands or the attributes can never be right.
Type infer_type(Graph& graph, const Op& op, std::span<const ValueId> operands);

// The shape that two shapes broadcast to.
Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b);

}  // namespace fusee::detail
