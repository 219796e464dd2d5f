#pragma once

// The names by which C++, C and the command line know a model's inputs and outputs.

#include "core/tree_spec.h"

namespace fusee::detail {

// The path of each leaf, such as "x" or "past.layers.0.keys".
std::vector<std::string> leaf_names(const Parameter& parameter);

// Such as "logits" or "hidden_states.0". Results that have no key are "output" or "output.0".
// After them come the new entries of the arguments' containers, by their paths there.
std::vector<std::string> result_names(const Signature& signature);

}  // namespace fusee::detail
