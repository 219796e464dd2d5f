// Winograd's transforms for a 3 x 3 convolution. A square of m x m outputs comes from the
// (m + 2)^2 `points` of its transformed input, each multiplied by a matrix of its own.
#pragma once

#include <cstdint>

#include "backends/cpu/gemm/kernels/gemm.h"

namespace fusee::detail::cpu {

// Panels of weights: [channel, tap, width] on one side, [point][channel, width] on the other.
struct WinogradWeights {
  int64_t channels;
  int64_t channel_stride;  // of the taps
  int64_t width;
  int64_t point_stride;
};

// One square of a channels-last image. There are at least a vector's worth of channels.
struct WinogradSquare {
  int64_t y;  // of its first pixel; an input square may start in the padding
  int64_t x;
  int64_t height;  // of the image
  int64_t width;
  int64_t y_step;  // between the square's pixels, which is the dilation
  int64_t x_step;
  int64_t pixel_stride;
  int64_t channels;
  int64_t point_stride;
  int64_t ahead = 0;  // From its outputs to those of a later square, which are fetched meanwhile.
};

struct WinogradTransforms {
  void (*weights)(const WinogradWeights&, const float* taps, float* points);
  // `zeros` stands in for a pixel of padding.
  void (*input)(const WinogradSquare&, const float* image, const float* zeros, float* points);
  // The residual has a row for each pixel. For each `group` channels, which are whole vectors,
  // `inaccurate` gets a bit for each line of the square that has to be computed again directly.
  void (*output)(const WinogradSquare&, const float* points, const RegisterEpilogue&, float* image,
                 int64_t group, uint8_t* inaccurate);
};

struct WinogradKernels {
  WinogradTransforms two;   // m = 2
  WinogradTransforms four;  // m = 4
};

}  // namespace fusee::detail::cpu
