#pragma once

#include "fusee/tensor.h"

namespace fusee::detail::eval {

// The inner product of each row of `a` with each row of `b`. Rows are adjacent runs of `depth`
// elements of a wide dtype, and each sum is taken in ascending order.
struct InnerProducts {
  const void* a;
  int64_t a_rows;
  const void* b;
  int64_t b_rows;
  int64_t depth;
  void* out;           // Has one row for each of `a`'s.
  int64_t out_stride;  // In elements.
};

void compute(const InnerProducts& products, DType wide);

}  // namespace fusee::detail::eval
