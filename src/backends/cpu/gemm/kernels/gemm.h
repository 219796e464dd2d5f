// The register-tiled matrix product, and the packing of its right operand.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

// What happens to finished sums while they are still in registers, in this order.
struct RegisterEpilogue {
  const float* bias = nullptr;      // one for each column
  const float* residual = nullptr;  // one for each element
  int64_t residual_stride = 0;
  bool clamp = false;  // NaN passes through
  float low = 0;
  float high = 0;
};

// c[rows, columns] = a[rows, depth] * b[depth, columns]. Strides count floats.
struct GemmBlock {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const float* a;
  int64_t a_stride;
  const float* b;  // panels of [depth, panel_width]
  int64_t panel_stride;
  float* c;
  int64_t c_stride;
  bool accumulate = false;  // add to what c holds
  RegisterEpilogue finish;
  // The panels that will be multiplied next, fetched a little at a time during this block.
  const float* next_b = nullptr;
};

// A strided [depth, columns] matrix, to be cut into panels. The last is filled up with zeros.
struct PanelPacking {
  int64_t depth;
  int64_t columns;
  const float* source;
  int64_t depth_stride;
  int64_t column_stride;
  float* panels;
  int64_t panel_stride;
};

struct GemmKernels {
  int lanes;
  int strip_height;  // rows of a register tile
  int panel_width;   // its columns
  void (*multiply)(const GemmBlock&);
  void (*pack)(const PanelPacking&);
};

}  // namespace fusee::detail::cpu
