#pragma once

#include "aten/scope.h"

namespace fusee::detail::aten {

// Adds one call to the scope's graph, and defines its results. Throws `Error` if it cannot.
void lower_call(Scope& scope, const TraceCall& call);

}  // namespace fusee::detail::aten
