// The families of `single_step` for signals and matrices, on the terms that families.h gives.
#pragma once

#include "backends/cpu/steps/families.h"

namespace fusee::detail::cpu {

PlanFunction plan_blend(Isa isa, const Node& node, const op::Blend& op);
PlanFunction plan_fft(Isa isa, const Node& node, const op::Fft& op);
PlanFunction plan_linalg(const Context& context, ValueId value, const op::Linalg& op);

}  // namespace fusee::detail::cpu
