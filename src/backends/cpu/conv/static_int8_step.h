#pragma once

#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

// For a convolution of int8 filters with `min(max(round(x * factors), low), high)`, as calibration
// writes it. Gives nothing for any other, or if the filters could overflow the kernel's sums.
std::optional<Step> fixed_step(const Context& context, const Group& group);

}  // namespace fusee::detail::cpu
