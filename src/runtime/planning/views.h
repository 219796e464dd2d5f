#pragma once

// The geometry of a plan's views.

#include "runtime/step.h"

namespace fusee::detail {

inline Tensor as_tensor(const Frame& frame, const View& view) {
  return {view.dtype, view.shape, view.strides, frame.at(view.ref)};
}

// A stack of matrices' strides along the leading axes of a product, to which it broadcasts.
inline Dims batch_strides(const View& operand, const Dims& batch) {
  const size_t rank = operand.shape.size() - 2;
  return broadcast_strides(Dims(std::span(operand.shape.data(), rank)),
                           Dims(std::span(operand.strides.data(), rank)), batch);
}

View sliced(View view, size_t axis, int64_t start, int64_t length, int64_t step = 1);

// Whether each element of one is the same element of the other.
bool coincide(const View& a, const View& b);

bool repeats_elements(const View& view);

// True only if every element of `part` is one of `whole`'s. Both have elements, of one dtype.
bool contains(const View& whole, const View& part);

}  // namespace fusee::detail
