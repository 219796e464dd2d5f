#pragma once

// What convolution, pooling and resizing have in common.

#include "aten/call.h"

namespace fusee::detail::aten {

// A value for each spatial axis, from a list that may hold one for all, or none for `otherwise`.
Shape per_axis(const Arg& list, int axes, const Shape& otherwise);

Ints fixed(const Shape& sizes);

// Calls `body` with [N, C, spatial...] or [C, spatial...] as [N, spatial..., C], and gives its
// result back in PyTorch's order.
Value in_channels_last(Value x, int axes, const std::function<Value(Value)>& body);

// Whether [N, C, ...] comes from a channels-last result. It decides only what is faster.
bool lies_channels_last(Value x);

// x with the axis replaced by several.
Value split_axis(Value x, int axis, const Shape& sizes);

Shape last_sizes(Value x, int count);

}  // namespace fusee::detail::aten
