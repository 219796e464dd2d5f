// The inner loops of Householder reflections and Givens rotations, on rows that are padded with
// zeros, so that no loop has a remainder.
#pragma once

#include "backends/cpu/linalg/kernels/linalg.h"

namespace fusee::detail::cpu {

inline constexpr int64_t kRunUnit = 16;     // A run's length is a multiple of this,
inline constexpr int64_t kStrideUnit = 32;  // and the stride of a matrix that is rotated, of this.

// One pass over the elements from `begin` to `end`, which does in this order whichever of these the
// kernel's name says:
//   update   row -= p x, and for "update2" also row -= q y
//   dot      gives the inner product of row and v
//   gather   sums += w row
struct RowPass {
  float* row;
  int64_t begin;
  int64_t end;
  float p = 0;
  const float* x = nullptr;
  float q = 0;
  const float* y = nullptr;
  const float* v = nullptr;
  float w = 0;
  float* sums = nullptr;
};

// Rows a and b become c a + s b and c b - s a.
struct RowRotation {
  float c;
  float s;
  int32_t a;
  int32_t b;
};

struct ReflectionKernels {
  using Pass = float (*)(const RowPass&);
  Pass dot;
  Pass update;
  Pass update_dot;
  Pass update_gather;
  Pass update2_dot;
  Pass update2_dot_gather;
  void (*rotate)(FloatMatrix a, const RowRotation* rotations, int64_t count);
};

}  // namespace fusee::detail::cpu
