#include "passes/quantisation.h"

#include "ir/composites.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {

bool acts_on_elements(const Node& node) {
  if (const auto* op = node.as<op::Dequantise>()) return op->per_byte == 1 && op->group == 0;
  return node.is_elementwise() || node.is<op::Quantise>();
}

Graph expand_quantisation(const Graph& graph, const std::vector<bool>& kept) {
  const auto expands = [&](ValueId value) {
    const Node& node = graph[value];
    return (node.is<op::Quantise>() || node.is<op::Dequantise>() || node.is<op::RoundBlocks>()) &&
           (kept.empty() || !kept[value]);
  };
  ValueId first = 0;
  while (first < graph.size() && !expands(first)) ++first;
  if (first == graph.size()) return graph;
  const auto rule = [&](Rewriter& out, const Node& node,
                        std::span<const Value> operands) -> std::optional<Value> {
    if (!expands(out.current())) return std::nullopt;
    return expand_composite(node.op, operands);
  };
  return simplify(Rewriter::run(graph, rule));
}

}  // namespace fusee::detail
