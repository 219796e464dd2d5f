// A convolution with few filters in each group, for which copying patches would cost more than
// multiplying them. It reads the input where it lies.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"
#include "backends/cpu/gemm/kernels/patches.h"

namespace fusee::detail::cpu {

// Pixels that are computed at once: two FMA units with a latency of four need eight sums.
inline constexpr int kThinPixels = 8;

struct ThinConv {
  Patches patches;
  int64_t groups;
  int64_t filters;  // in one group
  const float* input;
  const float* weights;  // [group][vector of filters][tap][channel][lane]
  float* out;
  RegisterEpilogue epilogue;
  const float* zeros;     // one pixel of padding
  const float** sources;  // room for kThinPixels for each tap
};

struct ThinConvKernels {
  int lanes;
  void (*run)(const ThinConv&, int64_t first_pixel, int64_t end);
};

}  // namespace fusee::detail::cpu
