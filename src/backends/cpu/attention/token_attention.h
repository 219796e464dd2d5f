#pragma once

#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

// Plans attention if it has one query, not causal, and some keys. Returns whether it has.
bool plan_token_attention(Isa isa, const Node& node, const op::Attention& op, Planner& planner);

}  // namespace fusee::detail::cpu
