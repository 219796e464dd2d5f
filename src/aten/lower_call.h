#pragma once

#include "aten/scope.h"

namespace fusee::detail::aten {

// Adds one call to the scope's graph, and defines its results. Throws `Error` if it cannot.
void lower_call(Scope& scope, const TraceCall& traced);

// The value under PyTorch's spelling of its sizes, which is the one that the guards speak of.
// A disagreement is an error, now or at the call: it would otherwise be a wrong answer.
Value as_expected(Value value, const std::optional<Type>& expected);

// Gives the new names in a result's type the value's sizes.
void name_sizes(Scope& scope, const TraceResult& result, Value value);

}  // namespace fusee::detail::aten
