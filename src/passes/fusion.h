#pragma once

#include "ir/graph.h"

namespace fusee::detail {

// Nodes that run as one step, in order. Only the last one's value is read from outside.
//
// A group is one node of any kind, or elementwise nodes that all have the last one's shape. The
// first node of such a group may instead be an anchor (a product or a convolution) of that shape,
// which makes the rest its epilogue. Operands from outside broadcast.
struct Group {
  std::vector<ValueId> nodes;

  ValueId first() const { return nodes.front(); }
  ValueId result() const { return nodes.back(); }
};

// What a backend can fuse.
struct FusionRules {
  std::function<bool(ValueId)> fuses;    // Asked of elementwise nodes.
  std::function<bool(ValueId)> anchors;  // Asked of the other nodes.
};

// Groups that cover the nodes marked in `computed`, in an order in which they can run.
std::vector<Group> form_groups(const Graph& graph, const std::vector<bool>& computed,
                               const FusionRules& rules);

// The values that `nodes` read and do not define, each once, in the order of first use.
std::vector<ValueId> outside_operands(const Graph& graph, std::span<const ValueId> nodes);

}  // namespace fusee::detail
