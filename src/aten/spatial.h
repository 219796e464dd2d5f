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

}  // namespace fusee::detail::aten
