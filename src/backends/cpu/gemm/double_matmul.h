#pragma once

#include "backends/cpu/steps/families.h"

namespace fusee::detail::cpu {

PlanFunction plan_double_matmul(Isa isa, const Node& node);

}  // namespace fusee::detail::cpu
