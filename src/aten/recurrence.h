#pragma once

#include <functional>

#include "ir/builder.h"

namespace fusee::detail::aten {

// Gives the next state from one element of the sequence, the element's position and the state.
using Transition = std::function<std::vector<Value>(Value, Value, const std::vector<Value>&)>;

// Runs along a sequence's first axis, and leaves the last state in `state`. Gives the first part of
// each step's state, in the sequence's order.
Value run_along(Value sequence, bool backward, std::vector<Value>& state, const Transition& step);

}  // namespace fusee::detail::aten
