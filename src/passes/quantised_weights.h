#pragma once

// The one form in which passes hand quantised weights to a backend. A convolution's filters are
//
//   dequantise(values, scale, zero)
//
// and a matmul's second operand is the transpose of such a matrix. So the first axis always runs
// over the product's output channels. `zero` is a 0-d float32 constant. With a `group`, `scale` has
// an element for each group. Otherwise it is float32, with one element, or one for each channel.

#include "ir/builder.h"

namespace fusee::detail {

// The `dequantise` that gives the weight of a matmul or a conv, if that has this form. The caller
// checks that it is constant.
std::optional<ValueId> quantised_weight(const Graph& graph, const Node& product);

// Such a `dequantise` with each channel multiplied by its element of `factors`, which has one axis.
Value scale_channels(Value weight, Value factors);

// Equal for two such matrices if and only if `join_channels` can take them together.
std::string weight_format(const Graph& graph, ValueId weight);

// Such matrices as one, with their channels in order.
Value join_channels(std::span<const Value> weights);

}  // namespace fusee::detail
