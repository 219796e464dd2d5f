#include "ir/composites.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

std::optional<Value> rule(Rewriter& /*out*/, const Node& node, std::span<const Value> operands) {
  if (!is_composite(node.op) || node.type.dtype != f64) return std::nullopt;
  return expand_composite(node.op, operands);
}

}  // namespace

Graph expand_doubles(const Graph& graph) { return Rewriter::run(graph, rule); }

}  // namespace fusee::detail
