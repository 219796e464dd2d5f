#pragma once

// Which parts of a node's operands are needed for a part of its result.
//
// A loop is a direction in which a computation can be cut. It runs along at most one axis of each
// value, and a tile takes the same fraction of all the axes that it runs along.

#include <bitset>

#include "ir/graph.h"

namespace fusee::detail {

// For each axis of a value, the loop that runs along it, or `no_loop`.
using Loops = Dims;
inline constexpr int64_t no_loop = -1;

using LoopSet = std::bitset<max_rank>;

LoopSet set_of(const Loops& loops);

// A loop for each axis that is longer than 1, with the axis's number.
Loops loops_along(const Dims& shape);

// The loops of each operand, or nothing for a node that cannot compute a part of its result. A loop
// that the node cannot be cut along is added to `pinned`.
std::optional<std::vector<Loops>> operand_loops(const Graph& graph, const Node& node,
                                                Bindings symbols, const Loops& result,
                                                LoopSet& pinned);

}  // namespace fusee::detail
