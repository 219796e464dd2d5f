#pragma once

#include "aten/call.h"

namespace fusee::detail::aten {

// Negative indices count from the end. One that is out of range stays as it is, to be refused.
Value counted_from_start(Value indices, const Size& size);

// Each index looked up in 0, 1, ..., size - 1. That refuses one out of range even where its own
// reader would not: where that has no elements, or combines several indices into one.
Value checked_indices(Value indices, const Size& size, bool wrap);

// No kernel runs on a tensor without elements, so none would refuse indices into its empty axis.
void refuse_empty_axis(Value indices, const Size& size);

// x[..., i, j, ...] with tensors for indices, as positions along one axis.
class AdvancedIndex {
 public:
  // `indices` has a tensor or None for each of the leading axes. Capture replaces masks.
  AdvancedIndex(Value x, const Arg& indices);

  Value picked() const { return transpose(emit(op::Take{axis, true}, {merged, places}), order_); }

  // A value of `picked`'s shape, with its axes as they lie in `merged`.
  Value in_order(Value like_picked) const { return transpose(like_picked, inverse(order_)); }

  Value merged;  // `x`, with the indexed axes and those between them as one.
  int axis = 0;
  Value places;

 private:
  Axes order_;
};

}  // namespace fusee::detail::aten
