// Products of many rows with AVX512-BF16 and AMX, on the panels that the other kernels read.
// The files of this folder are compiled for AVX-512 alone.
#pragma once

#include "backends/cpu/kernels/fixed_conv.h"
#include "backends/cpu/kernels/narrow_gemm.h"

namespace fusee::detail::cpu {

// Rows of floats, to be written as bfloat16 and filled up with zeros to a multiple of `kAmxWords`.
struct PairRounding {
  const float* x;
  int64_t x_stride;
  int64_t rows;
  int64_t depth;
  float* pairs;
  int64_t stride;  // In words.
};

struct MatrixKernels {
  void (*round_bfloat16)(const PairRounding&);
  // For these two, `a` holds what that gives.
  void (*multiply_bfloat16)(const NarrowBlock&);
  void (*multiply_bfloat16_amx)(const NarrowBlock&);
  // These two give the same bits as VNNI's kernels.
  void (*multiply_int8_amx)(const NarrowBlock&);
  // `patches` has `stride` words for each row: its blocks, up to a multiple of `kAmxWords`.
  void (*multiply_fixed_amx)(const FixedBlock&, float* patches, int64_t stride);
};

}  // namespace fusee::detail::cpu
