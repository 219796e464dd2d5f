// The microkernel of an indirect convolution, which reads each window where it lies in the input.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"

namespace fusee::detail::cpu {

struct IndirectPixel {
  int64_t source;  // where its first tap that is not padding lies in the input
  int64_t row;     // of the result
};

// Taps and channels that follow one another both in the input and in the weights.
struct TapRun {
  int64_t offset;  // from a pixel's source
  int64_t depth;   // the position of its first weight in a filter
  int64_t length;
};

// Memory to fetch a little at a time, before each strip of pixels.
struct Lookahead {
  const float* next = nullptr;
  const float* end = nullptr;
  int64_t step = 0;  // floats for each strip
};

// One panel of filters, on pixels whose windows have their padding in the same places.
struct IndirectBlock {
  const float* input;
  const IndirectPixel* pixels;
  int64_t pixel_count;
  const TapRun* runs;
  int64_t run_count;
  const float* weights;
  int64_t columns;
  float* c;
  int64_t c_stride;
  RegisterEpilogue epilogue;
  // What to fetch for later strips, as offsets from each pixel's source and from its results. The
  // processor does not foresee reads that skip the other groups' channels.
  int64_t input_ahead[4];
  int input_ahead_count;
  int64_t output_ahead;
};

struct IndirectKernel {
  int strip_height;
  void (*multiply)(const IndirectBlock&, Lookahead& input, Lookahead& weights);
};

struct IndirectKernels {
  int lanes;
  int most_vectors;  // in a row of a panel
  // By the number of vectors, less one. Panels are [depth][filter].
  IndirectKernel plain[4];
  // Neighbouring lanes take neighbouring channels, so half as many filters fill a vector. Panels
  // are [depth / 2][filter][2], and every run's depth and length is even.
  IndirectKernel paired[4];
};

}  // namespace fusee::detail::cpu
