// One row times packed weights that stay in the cache from call to call.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"

namespace fusee::detail::cpu {

struct RowProductKernels {
  // As `GemmKernels::multiply`, but its sums have another order.
  void (*multiply)(const GemmBlock&);
};

}  // namespace fusee::detail::cpu
