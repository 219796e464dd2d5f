#include "ir/composites.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

bool computes(const Node& node) {
  return node.is<op::Elementwise>() || node.is<op::Reduce>() || node.is<op::Scan>() ||
         node.is<op::LogScan>() || node.is<op::Matmul>() || node.is<op::Conv>() ||
         node.is<op::Pool>() || is_composite(node.op);
}

std::optional<Value> rule(Rewriter&, const Node& node, std::span<const Value> operands) {
  const auto is_half = [](Value x) { return x.dtype() != compute_dtype(x.dtype()); };
  // A select only moves its operands, and widening could change a NaN's bits. A dequantise widens
  // its own.
  if (!computes(node) || node.is(Fn::select) || node.is<op::Dequantise>() ||
      std::ranges::none_of(operands, is_half)) {
    return std::nullopt;
  }
  std::vector<Value> wide;
  for (Value operand : operands) wide.push_back(widen(operand));
  return convert(emit(node.op, wide), node.type.dtype);
}

}  // namespace

Graph widen_halves(const Graph& graph) { return Rewriter::run(graph, rule); }

}  // namespace fusee::detail
