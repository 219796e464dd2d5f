// Copies between strided matrices.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

// Steps count elements.
struct PlaneCopy {
  void* to;
  int64_t to_row_step;
  int64_t to_column_step;
  const void* from;
  int64_t from_row_step;
  int64_t from_column_step;
  const int64_t* from_columns;  // If set, each column's offset, in place of the step.
  int64_t rows;
  int64_t columns;
};

using CopyKernel = void (*)(const PlaneCopy&);

struct CopyKernels {
  CopyKernel (*for_size)(int64_t element_bytes);
};

}  // namespace fusee::detail::cpu
