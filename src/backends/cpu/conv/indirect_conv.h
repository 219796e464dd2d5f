#pragma once

#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

// Whether a conv has constant filters, and is faster if it reads its windows in place than if it
// copies them: because it has few filters to pay for the copy, or because much of it is padding.
bool prefers_indirect(const Context& context, ValueId conv);
Step indirect_conv_step(const Context& context, const Group& group);

}  // namespace fusee::detail::cpu
