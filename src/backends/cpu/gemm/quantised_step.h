#pragma once

#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

// For a product with 16-bit weights, and a product or convolution of integer weights with
// activations that are whole numbers of some step. Gives nothing for any other anchor.
std::optional<Step> narrow_step(const Context& context, const Group& group);

}  // namespace fusee::detail::cpu
