#pragma once

// What the values of a graph depend on.

#include "ir/graph.h"

namespace fusee::detail {

// Whether a node gives the same value in every call, provided that its operands do.
bool ignores_the_call(const Node& node);

// Marks the values that depend on no input and no symbol.
std::vector<bool> constant_values(const Graph& graph);

// Brings such marks up to date with a graph that has grown.
void extend_constant_values(const Graph& graph, std::vector<bool>& constant);

// A value and all that it is computed from, in the graph's order.
std::vector<ValueId> ancestors(const Graph& graph, ValueId value);

}  // namespace fusee::detail
