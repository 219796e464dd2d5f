#pragma once

#include "ir/graph.h"

namespace fusee::detail {

// Arithmetic on large constants stays in the graph, and is done from the start for each step that
// reads its result. These compute it once where that would take more than linear time.

// Folds the ends of long chains. Whatever follows a constant's operands then has a bounded depth.
Graph fold_deep_constants(const Graph& graph);

// Folds those too, and what very many constants are computed from, such as a table that an
// unrolled loop reads row by row.
Graph fold_long_constants(const Graph& graph);

}  // namespace fusee::detail
