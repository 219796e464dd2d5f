// Fourier transforms of several rows at once, one in each lane.
#pragma once

#include "eval/fourier_passes.h"

namespace fusee::detail::cpu {

struct FourierRows {
  const eval::FourierTables<float>* tables;
  float* out;
  const float* in;
  int64_t out_length;  // Of a row, in floats.
  int64_t in_length;
  int64_t rows;           // At most `lanes`.
  float* buffers;         // Two, aligned for vectors.
  int64_t buffer_length;  // In vectors.
};

struct FourierKernels {
  int lanes;
  void (*transform)(const FourierRows& rows);
};

}  // namespace fusee::detail::cpu
