// The activations that products take as bytes with constant scales: static quantisation.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace fusee::detail::cpu {

// A product's first operand, as `(unsigned byte - zero) * scale`. Its node is one of these:
//
//   dequantise  of int8 or uint8, with one scale, as torchao writes it
//   quantise    to float32, of a range that leaves a byte a value for NaN, as calibration writes it
struct StaticOperand {
  ValueId node;
  float scale;
  int zero;
};

// For a matmul or a conv whose weight is constant, if the kernels of static quantisation take it.
std::optional<StaticOperand> find_static_operand(const Graph& graph, const Node& product);

// Whether a node is a `quantise` with one constant scale, or one for each element of the last axis,
// whose results fit in a byte.
bool quantises_to_bytes(const Graph& graph, const Node& node);

// Gives each product with int8 weights a `quantise` or `dequantise` of its own as its operand, if
// it reads one through views or shares one.
Graph separate_static_operands(const Graph& graph);

}  // namespace fusee::detail::cpu
