#pragma once

#include "ir/program.h"

namespace fusee::detail {

// Each throws an `Error` that says what is malformed.
void verify(const Graph& graph);
void verify(const Program& program);

}  // namespace fusee::detail
