#pragma once

#include "ir/graph.h"

namespace fusee::detail::fuzz {

// Whether a call at these sizes would take long. A step cannot be interrupted, and a legal one may
// sum a broadcast of a trillion elements. Sizes that are too large to allocate or to count do not
// make it so: those have to be refused at once.
bool is_laborious(const Graph& graph, Bindings symbols);

}  // namespace fusee::detail::fuzz
