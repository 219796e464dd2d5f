// Softmax and norms, in float32.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

struct NormRows {
  float* out;  // Dense.
  const float* in;
  int64_t in_step;
  int64_t rows;
  int64_t columns;
  const float* weight;
  const float* bias;
  bool one_bias;  // The same for every column, as the zero of an RMS norm is.
  float epsilon;
  bool centre;
};

struct NormaliseKernels {
  void (*norm)(const NormRows&);
  // Along each row. `out` is dense, and may be `in`.
  void (*softmax_rows)(float* out, const float* in, int64_t in_step, int64_t rows, int64_t columns);
  // Down each column.
  void (*softmax_columns)(float* out, const float* in, int64_t step, int64_t rows, int64_t columns);
};

}  // namespace fusee::detail::cpu
