#pragma once

// Complex tensors as pairs of real ones. Each function but `magnitude` and `from_parts` is a view.

#include "ir/builder.h"

namespace fusee::detail::aten {

// The dtype of each part, or a real dtype itself.
constexpr DType part_dtype(DType dtype) {
  return dtype == c64 ? f32 : (dtype == c128 ? f64 : dtype);
}

Value as_pairs(Value z);  // With a last axis of size 2.
Value from_pairs(Value pairs);
Value from_parts(Value real, Value imaginary);
Value imaginary_part(Value z);

// These take real tensors too.
Value real_part(Value x);
Value magnitude(Value x);

}  // namespace fusee::detail::aten
