// Weighted sums of chosen rows.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

// out[plane, position, :] = the sum over taps of weight * in[plane, index, :].
struct BlendBlock {
  float* out;
  const float* in;
  const int64_t* indices;  // The positions of a tap are adjacent.
  const float* weights;
  int64_t index_tap_step;
  int64_t weight_tap_step;
  int64_t weight_step;
  int64_t taps;
  int64_t length;  // Of the input's axis. An index outside it adds nothing.
  int64_t width;   // Of a row.
  int64_t planes;
  int64_t out_plane_step;
  int64_t positions;
};

struct BlendKernels {
  void (*blend)(const BlendBlock& block);
  bool (*exceeds_length)(const BlendBlock& block);  // Whether any index does.
};

}  // namespace fusee::detail::cpu
