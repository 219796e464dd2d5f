#pragma once

// A value in the dtype of the tensor that it fills. Unlike a cast, these refuse what overflows.

#include "aten/call.h"

namespace fusee::detail::aten {

// For `fill`, `full` and their like, which cast a tensor with no check.
Value fill_value(const Arg& number, const Type& type);

// For `masked_fill` and `index_fill`, which read a 0-d tensor as a number.
Value partial_fill_value(const Arg& number, DType dtype);

}  // namespace fusee::detail::aten
