// Factorisations and triangular solves of float32 matrices, in place.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

struct FloatMatrix {
  float* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;  // Between rows.
};

// Each does what its `Routine` says.
struct LinalgKernels {
  int lanes;
  void (*cholesky)(FloatMatrix a);
  void (*lu)(FloatMatrix a, float* swaps, float* scratch);  // A vector of scratch for each row.
  void (*solve_lower)(FloatMatrix a, FloatMatrix b);

  // What the routines in linalg/ are built on.
  void (*subtract_product)(FloatMatrix c, FloatMatrix a, FloatMatrix b);
  void (*transpose)(FloatMatrix to, FloatMatrix from);
};

}  // namespace fusee::detail::cpu
