// Reductions of a matrix along either axis.
#pragma once

#include <cstdint>

#include "fusee/dtype.h"

namespace fusee::detail::cpu {

enum class Fold { sum, product, max, min };

// The rows lie `step` elements apart, and there is at least one row and one column.
using FoldKernel = void (*)(void* out, const void* in, int64_t step, int64_t rows, int64_t columns);

struct Folds {
  FoldKernel each_row = nullptr;
  FoldKernel each_column = nullptr;
};

// Sums floats in double. With `centres`, one for each result, it sums squared distances from those.
using WideSumKernel = void (*)(double* out, const float* in, const double* centres, int64_t step,
                               int64_t rows, int64_t columns);

struct ReduceKernels {
  Folds (*find)(Fold fold, DType dtype);  // Gives no kernels for what it lacks.
  WideSumKernel wide_row_sums;
  WideSumKernel wide_column_sums;
};

}  // namespace fusee::detail::cpu
