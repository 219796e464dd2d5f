#pragma once

// Proves that calls may be joined along a batch, so that each still gets its own results.

#include "ir/graph.h"

namespace fusee::detail {

// The sizes of one call.
struct RowsCall {
  Bindings symbols;
  int64_t rows = 0;
};

// `whole` is a call whose arguments hold the fewer rows of `part` among others, on their first
// axes. Arguments of equal shape in both must be equal. Gives for each output the axis on which
// those of `part` then lie in those of `whole`, or -1 if they are the same in both.
// Throws an `UnsupportedError` that names the first operator for which there is no proof.
Axes row_axes(const Graph& graph, const RowsCall& whole, const RowsCall& part);

}  // namespace fusee::detail
