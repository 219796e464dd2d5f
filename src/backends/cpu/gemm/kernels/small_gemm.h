// A float32 microkernel for weights so few that the usual one spends as long on starting and
// finishing each strip as on multiplying it. It takes the same panels, and has no epilogue.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"

namespace fusee::detail::cpu {

struct SmallGemmKernels {
  // It needs a depth, does not accumulate, and fills each row of c up to a whole vector.
  void (*multiply)(const GemmBlock&);
};

}  // namespace fusee::detail::cpu
