#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

std::optional<Value> rule(Rewriter&, const Node& node, std::span<const Value> operands) {
  if (!node.is<op::Conv>() || !operands[0].node().is<op::Pad>()) return std::nullopt;
  const Value padded = operands[0];
  const op::Pad pad = *padded.node().as<op::Pad>();
  const auto spatial_only = [](const Shape& amounts) {
    return amounts.front() == 0 && amounts.back() == 0;
  };
  if (scalar_of(padded.operand(1)) != 0 || !spatial_only(pad.before) || !spatial_only(pad.after)) {
    return std::nullopt;
  }
  op::Conv conv = *node.as<op::Conv>();
  for (size_t axis = 0; axis < conv.sliding.before.size(); ++axis) {
    conv.sliding.before[axis] = conv.sliding.before[axis] + pad.before[axis + 1];
    conv.sliding.after[axis] = conv.sliding.after[axis] + pad.after[axis + 1];
  }
  return emit(conv, {padded.operand(0), operands[1]});
}

}  // namespace

Graph absorb_padding(const Graph& graph) { return Rewriter::run(graph, rule); }

}  // namespace fusee::detail
