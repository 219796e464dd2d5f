#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

// Where x is [B, G, 1, S, D] broadcast to [B, G, R, S, D], reshaped to [B, G * R, S, D] and
// transposed to [B, S, G * R, D], the G heads as [B, S, G, D].
std::optional<Value> distinct_heads(Value x) {
  const auto* transposed = x.node().as<op::Transpose>();
  if (transposed == nullptr || transposed->order != Axes{0, 2, 1, 3}) return std::nullopt;
  const Value merged = x.operand(0);
  if (!merged.node().is<op::Reshape>()) return std::nullopt;
  const Value repeated = merged.operand(0);
  if (!repeated.node().is<op::Broadcast>() || repeated.rank() != 5) return std::nullopt;
  const Shape all = repeated.shape();
  const Value source = repeated.operand(0);
  if (source.shape() != Shape{all[0], all[1], 1, all[3], all[4]} ||
      merged.shape() != Shape{all[0], all[1] * all[2], all[3], all[4]}) {
    return std::nullopt;
  }
  const Value unwrapped = source.node().is<op::Reshape>() ? source.operand(0) : source;
  return swap_axes(reshape(unwrapped, {all[0], all[1], all[3], all[4]}), 1, 2);
}

std::optional<Value> rule(Rewriter&, const Node& node, std::span<const Value> operands) {
  if (!node.is<op::Attention>()) return std::nullopt;
  std::vector<Value> shared(operands.begin(), operands.end());
  const std::optional<Value> k = distinct_heads(operands[1]);
  const std::optional<Value> v = distinct_heads(operands[2]);
  if (k && v && k->size(2) == v->size(2)) {
    shared[1] = *k;
    shared[2] = *v;
  }
  if (shared.size() == 4 && shared[3].node().is<op::Broadcast>()) {
    shared[3] = with_rank(shared[3].operand(0), 4);
  }
  return emit(node.op, shared);
}

}  // namespace

Graph share_heads(const Graph& graph) { return Rewriter::run(graph, rule); }

}  // namespace fusee::detail
