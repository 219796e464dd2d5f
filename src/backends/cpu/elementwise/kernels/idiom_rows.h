// Row kernels for short float32 formulas that are common in models. Each rounds as the separate
// functions would.
#pragma once

#include "backends/cpu/elementwise/kernels/rows.h"

namespace fusee::detail::cpu {

struct IdiomRows {
  RowFunction leaky_relu;    // (x, slope): x > 0 ? x : x * slope
  RowFunction hardswish;     // (x): x * min(max(x + 3, 0), 6) / 6
  RowFunction multiply_add;  // (x, a, b): x * a + b
};

}  // namespace fusee::detail::cpu
