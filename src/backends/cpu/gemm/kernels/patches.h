// Copies the inputs under a convolution's window into rows of a matrix, one tile at a time.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;  // before the first input; `output` implies the rest
};

// A convolution's input, [image, depth, height, width, channel], seen as a matrix: a row for each
// output pixel, and a column for each tap and channel.
struct Patches {
  WindowAxis axes[3];
  int64_t channels;      // in one group
  int64_t pixel_stride;  // the channels of all groups
};

struct PatchBlock {
  const float* input;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
  float* out;
  int64_t out_stride;  // at least a vector more than `columns`: whole vectors are stored
};

struct PatchKernels {
  void (*gather)(const Patches&, const PatchBlock&);
};

}  // namespace fusee::detail::cpu
