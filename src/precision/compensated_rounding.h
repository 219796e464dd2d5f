#pragma once

// Rounds filters to int8 so that their errors cancel on the activations that calibration saw.

#include "precision/codes.h"

namespace fusee::detail {

// Quantises dense float32 [filters, channels, taps...], each channel times its activations' scale.
// Gives nothing if a filter's scale would not be finite.
//
// Each rounding error is made up for in the channels that are not yet rounded, as far as those
// move with its own. `products` says how far: it is that of `Statistics`.
std::optional<Codes> round_compensated(const Tensor& filters, std::span<const float> input_scales,
                                       std::span<const float> products, int threads);

}  // namespace fusee::detail
