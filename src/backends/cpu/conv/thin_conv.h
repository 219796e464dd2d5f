#pragma once

#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

// Whether a conv that `anchors` accepts has constant filters, and few of them in each group.
bool is_thin(const Context& context, ValueId conv);

Step thin_conv_step(const Context& context, const Group& group);

}  // namespace fusee::detail::cpu
