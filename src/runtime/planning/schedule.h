#pragma once

#include "passes/fusion.h"
#include "runtime/constants.h"
#include "runtime/step.h"

namespace fusee::detail {

// A host backend's kernels, as the runtime sees them.
struct HostKernels {
  // The last pass. It spells out the operators that the kernels do not take as they are.
  std::function<Graph(const Graph&)> lower;

  std::function<bool(const Graph&, ValueId)> fuses;
  std::function<bool(const Graph&, ValueId)> anchors;

  // May give nothing for a group of one node, which then runs on the reference kernel.
  std::function<std::optional<Step>(const Graph&, Constants&, const Group&)> select;

  // Optional. Is shown groups of which each but the last is read only once, by the next. It
  // may give one step for the first few, and then cuts the chain down to those.
  std::function<std::optional<Step>(const Graph&, Constants&, std::span<const Group>& chain)> join;

  std::function<void(Planner&, const View& from, const View& to)> copy;
};

// Once a constant is packed, what it was made from need not stay in memory if a file has it.
void evict_sources(const Graph& graph, ValueId constant);

// All of a compiled graph that does not depend on sizes. Steps point into it, so it never moves.
struct Schedule {
  Schedule(Graph optimised, const HostKernels& kernels, int threads, SharedConstants& shared);
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  struct Entry {
    Group group;
    Step step;
    bool is_joined = false;     // Whether the step does several groups.
    bool is_reference = false;  // Whether the backend has no kernel for it.
  };

  Graph graph;
  int threads;
  std::function<void(Planner&, const View& from, const View& to)> copy;
  std::vector<Entry> entries;

  // For each value, the one in whose memory it lies. A constant has memory of its own.
  std::vector<ValueId> owners;

  // For each value, the entry whose result it is, or -1.
  std::vector<int> producers;

  // The constants that are read as they are, not packed.
  std::unordered_map<ValueId, std::shared_ptr<const Tensor>> constants;

  int64_t weight_bytes = 0;
};

}  // namespace fusee::detail
