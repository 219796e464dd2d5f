// Windows that slide over each channel apart: depthwise convolution and pooling, in float32.
#pragma once

#include <cstdint>

#include "backends/cpu/gemm/kernels/gemm.h"

namespace fusee::detail::cpu {

// A row of the input that the window covers, and the index of the window's first tap in it.
struct WindowLine {
  const float* in;
  int64_t tap;
};

// Positions `begin` to `end` of one row of the output. Channels are last.
struct WindowRow {
  float* out;  // The row's start, as is the residual in `epilogue`.
  const WindowLine* lines;
  int64_t line_count;
  int64_t begin;
  int64_t end;
  int64_t channels;
  int64_t pixel_stride;  // Of the output and the weights.
  int64_t input_stride;
  int64_t width;  // Of the input.
  int64_t extent;
  int64_t stride;
  int64_t dilation;
  int64_t before;
  const float* weights;  // [tap][channel]
  RegisterEpilogue epilogue;
  bool cached = false;  // Whether the lines were just written, and need no prefetching.
};

using WindowKernel = void (*)(const WindowRow&);

struct WindowKernels {
  WindowKernel (*depthwise)(const WindowRow& geometry);
  WindowKernel sum_pool;
  WindowKernel max_pool;
};

// How many positions the fastest kernels compute at once: so many accumulators, 7 weights and an
// input fit in 16 registers.
inline constexpr int kWindowPositions = 7;

}  // namespace fusee::detail::cpu
