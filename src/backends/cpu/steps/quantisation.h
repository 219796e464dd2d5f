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

// NaN unless the node is a float32 constant of one element.
float number_in(const Node& node);

// Gives nothing unless the node is a matmul or a conv, and a kernel reads its weight's format. The
// caller checks that the weight is constant.
std::optional<QuantisedWeight> find_quantised_weight(const Graph& graph, const Node& product);

// Spells out all other quantising and dequantising.
Graph lower_quantisation(const Graph& source);

}  // namespace fusee::detail::cpu
