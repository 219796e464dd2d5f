#pragma once

#include "runtime/backend.h"

namespace fusee::detail {

// Compiles any graph. A straight one goes to the backend as it is. Any other is cut into segments
// for the backend, and the runtime goes from one to the next.
//
// If the graph `draws_seeds`, a run takes one more input, the 0-d int64 that they follow from.
std::unique_ptr<Executable> compile_graph(const Backend& backend, const Graph& graph, int threads,
                                          SharedConstants& shared);

bool draws_seeds(const Graph& graph);

}  // namespace fusee::detail
