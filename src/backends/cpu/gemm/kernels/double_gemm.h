// Products of float64 matrices.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

// c = a b. Steps count elements, and c's columns are neighbours.
struct DoubleBlock {
  int64_t rows, columns, depth;
  const double* a;
  int64_t a_row_step, a_depth_step;
  const double* b;
  int64_t b_depth_step, b_column_step;
  double* c;
  int64_t c_row_step;
};

struct DoubleGemmKernels {
  // Each sum is in the order of the depth, with no FMA, so every instruction set gives the same
  // bits.
  void (*multiply)(const DoubleBlock&);
};

}  // namespace fusee::detail::cpu
