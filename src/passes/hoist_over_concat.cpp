#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

constexpr size_t most_parts = 8;

// Whether a value is a product, or a short run of elementwise nodes after one.
bool follows_product(Value x) {
  constexpr int longest = 8;
  for (int steps = 0; steps < longest && x.node().is_elementwise(); ++steps) x = x.operand(0);
  return x.node().is<op::Conv>() || x.node().is<op::Matmul>();
}

std::optional<Value> rule(Rewriter& out, const Node& node, std::span<const Value> operands) {
  if (!node.is_elementwise() || !out.sole_reader(0)) return std::nullopt;
  const Value joined = operands[0];
  const auto* op = joined.node().as<op::Concat>();
  const int last = node.type.rank() - 1;
  if (op == nullptr || op->axis != last || joined.shape() != node.type.shape ||
      joined.node().inputs.size() > most_parts) {
    return std::nullopt;
  }
  const auto is_for_channels = [&](Value x) {
    return out.is_constant(x) && (x.rank() == 0 || is_row(x));
  };
  std::vector<Value> parts;
  for (const ValueId part : joined.node().inputs) parts.push_back({joined.graph, part});
  if (!std::ranges::all_of(parts, follows_product) ||
      !std::ranges::all_of(operands.subspan(1), is_for_channels)) {
    return std::nullopt;
  }
  Size start = 0;
  for (Value& part : parts) {
    const Size length = part.size(-1);
    std::vector<Value> own = {part};
    for (const Value x : operands.subspan(1)) {
      own.push_back(x.numel() == 1 ? x : slice(x, x.rank() - 1, start, length));
    }
    part = emit(node.op, own);
    start = start + length;
  }
  return concat(parts, last);
}

}  // namespace

Graph hoist_over_concat(const Graph& graph) { return Rewriter::run(graph, rule); }

}  // namespace fusee::detail
