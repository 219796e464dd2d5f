#pragma once

// The calls of a trace whose names start with "control.".

#include "aten/scope.h"

namespace fusee::detail::aten {

bool is_control_call(std::string_view op);

void lower_control(Scope& scope, const TraceCall& traced);

}  // namespace fusee::detail::aten
