#pragma once

// What passes and backends need to know of `quantise` and `dequantise`.

#include "ir/graph.h"

namespace fusee::detail {

// Whether each element of the result follows from the same element of the broadcast operands, as
// in elementwise functions, conversions, `quantise`, and `dequantise` without packing or groups.
bool acts_on_elements(const Node& node);

// Spells out each `quantise`, `dequantise` and `round_blocks` that is not marked in `kept`, so that
// its parts are fused with their neighbours. `kept` is empty, or has a mark for each value.
Graph expand_quantisation(const Graph& graph, const std::vector<bool>& kept = {});

}  // namespace fusee::detail
