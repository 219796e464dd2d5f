#pragma once

// The static quantisation of one convolution: a scale for each input channel, folded into its
// filters.

#include "precision/codes.h"
#include "precision/statistics.h"

namespace fusee::detail {

struct StaticConv {
  Tensor inverse_scales;  // One for each input channel.
  int low;                // The range of the quantised activations, which holds zero.
  int high;
  Codes filters;
};

// `filters` is [filters, channels, taps...], of floats. Gives nothing if no activation was other
// than zero, or a weight is not finite.
std::optional<StaticConv> choose_static_scales(const Tensor& filters, const Statistics& seen,
                                               int threads);

// The convolution of float32 x. Its quantised activations are floats, so that a NaN stays one.
Value convolve(const op::Conv& conv, Value x, const StaticConv& quantised);

}  // namespace fusee::detail
