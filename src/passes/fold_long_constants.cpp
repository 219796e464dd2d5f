#include "passes/fold_long_constants.h"

#include <algorithm>

#include "eval/eval.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

// Folding a norm into a quantised weight and merging it come to about 10.
constexpr int deepest_constant = 64;
constexpr int64_t most_evaluations = 64;

// The constants that will be evaluated by way of a value.
struct Demand {
  int64_t count = 0;  // May be too high, where ways part and meet again.
  ValueId only = -1;  // The one constant, if there is just one.

  void add(const Demand& other) {
    if (other.count == 0 || (other.only >= 0 && other.only == only)) return;
    only = count == 0 ? other.only : -1;
    count = std::min(count + other.count, most_evaluations + 1);
  }
};

std::vector<int> depths_of(const Graph& graph, const std::vector<bool>& constant) {
  std::vector<int> depths(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!constant[value]) continue;
    for (ValueId operand : graph[value].inputs) {
      depths[value] = std::max(depths[value], depths[operand] + 1);
    }
  }
  return depths;
}

// The values to fold, in the graph's order.
std::vector<ValueId> choose(const Graph& graph, bool shared_too) {
  const std::vector<bool> constant = constant_values(graph);
  const std::vector<int> depths = depths_of(graph, constant);
  std::vector<Demand> demands(graph.size());
  std::vector<bool> read(graph.size());  // By a step, or as an output.
  for (ValueId output : graph.outputs()) read[output] = true;
  std::vector<ValueId> chosen;
  for (ValueId value = graph.size(); value-- > 0;) {
    const Node& node = graph[value];
    if (!constant[value]) {
      for (ValueId operand : node.inputs) read[operand] = true;
      continue;
    }
    Demand& demand = demands[value];
    if (read[value]) demand.add({1, value});
    const bool costs = !node.is<op::Constant>() && !node.is_view();
    if ((demand.count > 0 && depths[value] > deepest_constant) ||
        (shared_too && costs && demand.count > most_evaluations)) {
      chosen.push_back(value);
    } else {
      for (ValueId operand : node.inputs) demands[operand].add(demand);
    }
  }
  std::ranges::reverse(chosen);
  return chosen;
}

// In one sweep, which holds each intermediate value only as long as it is needed.
std::vector<Tensor> evaluate_all(const Graph& graph, std::span<const ValueId> wanted) {
  std::vector<bool> needed(graph.size());
  for (ValueId value : wanted) needed[value] = true;
  for (ValueId value = graph.size(); value-- > 0;) {
    if (!needed[value]) continue;
    for (ValueId operand : graph[value].inputs) needed[operand] = true;
  }
  Graph part;
  std::vector<ValueId> copies(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!needed[value]) continue;
    std::vector<ValueId> operands;
    for (ValueId operand : graph[value].inputs) operands.push_back(copies[operand]);
    part.set_origin(graph[value].origin);
    copies[value] = part.add(graph[value].op, std::move(operands));
  }
  for (ValueId value : wanted) part.add_output(copies[value]);
  return eval::run(part, {}, {});
}

Graph fold(const Graph& graph, const std::vector<ValueId>& chosen) {
  if (chosen.empty()) return graph;
  const std::vector<Tensor> tensors = evaluate_all(graph, chosen);
  size_t next = 0;
  const auto rule = [&](Rewriter& out, const Node&,
                        std::span<const Value>) -> std::optional<Value> {
    if (next == chosen.size() || chosen[next] != out.current()) return std::nullopt;
    return constant(out.graph(), tensors[next++]);
  };
  return Rewriter::run(graph, rule);
}

}  // namespace

Graph fold_deep_constants(const Graph& graph) { return fold(graph, choose(graph, false)); }

Graph fold_long_constants(const Graph& graph) { return fold(graph, choose(graph, true)); }

}  // namespace fusee::detail
