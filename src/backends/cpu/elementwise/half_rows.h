#pragma once

#include "backends/cpu/elementwise/kernels/rows.h"
#include "backends/cpu/machine/isa.h"

namespace fusee::detail::cpu {

// The processor's own conversions between float16 and float32. There is no kernel for other
// dtypes, or where it has none.
RowFunction half_conversion(Isa isa, DType from, DType to);

}  // namespace fusee::detail::cpu
