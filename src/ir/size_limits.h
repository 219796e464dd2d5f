#pragma once

// Kernels and planners multiply sizes, strides and counts of tiles without checks. Within these
// limits such products fit in 64 bits. An allocation would not enforce them, since a broadcast, an
// empty tensor or padding takes no memory. Each function throws an `InputError`.

#include "ir/graph.h"

namespace fusee::detail {

inline constexpr int64_t most_elements = int64_t{1} << 48;

// An empty axis counts as one element, because the others still have strides.
void require_countable(const Dims& shape);

// For a `conv` or a `pool`: its strides, dilations and padding, counted in elements.
void require_bounded_window(const Node& node, const Dims& input, Bindings symbols);

inline bool has_window(const Node& node) { return node.is<op::Conv>() || node.is<op::Pool>(); }

}  // namespace fusee::detail
