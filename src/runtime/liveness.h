#pragma once

#include "runtime/segments.h"

namespace fusee::detail {

// Fills in each instruction's `updates` and `moves`.
void find_last_reads(const Graph& graph, Segments& segments);

}  // namespace fusee::detail
