// Rotary position embedding, in float32.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

// Rows of neighbouring elements, `step` apart.
struct RotaryOperand {
  const float* first;
  int64_t step;
};

// out = x * cos + concat(-front, back) * sin, where the rows of `out` adjoin.
struct RotaryRows {
  float* out;
  RotaryOperand x, cos, sin, front, back;
  int64_t rows;
  int64_t half;  // Of a row.
};

struct RotaryKernels {
  void (*rotate)(const RotaryRows&);
};

}  // namespace fusee::detail::cpu
