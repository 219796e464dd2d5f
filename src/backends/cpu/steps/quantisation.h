// The `dequantise` nodes that products take as they are.
#pragma once

#include <optional>

#include "backends/cpu/gemm/kernels/quantised.h"
#include "ir/graph.h"

namespace fusee::detail::cpu {

// The operands of a weight's `dequantise`, in the form of passes/quantised_weights.h.
struct QuantisedWeight {
  WeightFormat format;
  int64_t columns;  // Or filters.
  ValueId values;
  ValueId scale;
};

// For a matmul or a conv whose weight is constant. Gives nothing unless a kernel reads its format.
std::optional<QuantisedWeight> find_quantised_weight(const Graph& graph, const Node& product);

// Spells out all other quantising and dequantising.
Graph lower_quantisation(const Graph& graph);

}  // namespace fusee::detail::cpu
