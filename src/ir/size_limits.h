#pragma once

// Kernels and planners multiply sizes, strides and counts of tiles without checks. Within these
// limits such products fit in 64 bits. An allocation would not enforce them, since a broadcast, an
// empty tensor or padding takes no memory. Each `require_` throws an `InputError`.

#include <functional>

#include "ir/graph.h"

namespace fusee::detail {

// An empty axis counts as one element, because the others still have strides.
void require_countable(const Dims& shape);

// For a product or a window: how many terms it sums, and how far its strides and padding reach.
void require_bounded_sums(const Node& node, const std::function<Dims(size_t)>& operand_shape,
                          Bindings symbols);

// The number of elements, with an empty axis counted as 1.
double span_of(std::span<const int64_t> shape);

// The sizes whose product is the number of terms for each element of the result, if it is a sum.
std::optional<Dims> summed_sizes(const Node& node, const std::function<Dims(size_t)>& shape);

}  // namespace fusee::detail
