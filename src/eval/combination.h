#pragma once

#include "eval/arithmetic.h"
#include "fusee/error.h"
#include "ir/ops.h"

namespace fusee::detail::eval {

// One step of a sum, product, max or min.
template <class T>
T combine(Reduction kind, T total, T next) {
  if (kind == Reduction::sum) return plus(total, next);
  if (kind == Reduction::product) return times(total, next);
  if constexpr (Ordered<T>) {
    return kind == Reduction::max ? maximum(total, next) : minimum(total, next);
  } else {
    throw Error("Complex numbers have no order.");
  }
}

// What a sum, product, max or min of elements from `first` on starts with.
template <class T>
T initial(Reduction kind, const T* first) {
  if (kind == Reduction::sum) return T(0);
  return kind == Reduction::product ? T(1) : *first;
}

}  // namespace fusee::detail::eval
