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

// c[rows, columns] = a[rows, depth] * b[depth, columns], where a and b have the form that the
// kernel reads. Strides count words.
struct GemmBlock {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const float* a;
  int64_t a_stride;
  const float* b;  // Panels, which for float32 are [depth, panel_width].
  int64_t panel_stride;
  float* c;
  int64_t c_stride;
  bool accumulate = false;  // add to what c holds
  RegisterEpilogue epilogue;
  // The panels that will be multiplied next, fetched a little at a time during this block.
  const float* next_b = nullptr;
  // Numbers that the weights' format keeps for each column of whole panels, a row for each kind.
  const float* table = nullptr;
  int64_t table_stride = 0;
  float* scratch = nullptr;
};

// Rows of floats, to be written in the form that a kernel reads.
struct EncodingBlock {
  const float* x;
  int64_t x_stride;
  int64_t rows;
  int64_t first;  // How much of the product's depth lies before x.
  int64_t depth;
  float* out;
  int64_t out_stride;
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
  int panel_width;
  void (*multiply)(const GemmBlock&);
  void (*pack)(const PanelPacking&);
};

}  // namespace fusee::detail::cpu
