// A row-major matrix times a vector. Neither is packed.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

struct GemvKernels {
  // A row's sum has the same order wherever the row lies among `rows`.
  void (*multiply)(float* out, const float* a, int64_t a_stride, int64_t rows, const float* x,
                   int64_t depth);
};

}  // namespace fusee::detail::cpu
