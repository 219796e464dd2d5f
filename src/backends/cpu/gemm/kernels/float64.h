// Products of float64 matrices.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"

namespace fusee::detail::cpu {

// All pointers lead to doubles. The strides of a block, and of the panels in a packing, count
// words. No epilogue is applied.
struct Float64Kernels {
  int panel_width;
  void (*multiply)(const GemmBlock&);
  void (*pack)(const PanelPacking&);
};

}  // namespace fusee::detail::cpu
