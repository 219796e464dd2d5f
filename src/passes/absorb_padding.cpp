#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

std::optional<Value> rule(Rewriter&, const Node& node, std::span<const Value> operands) {
  if (!node.is<op::Conv>()) return std::nullopt;
  // An image that comes in channels-first is padded before it is transposed.
  const auto* transposed = operands[0].node().as<op::Transpose>();
  const Axes order = transposed != nullptr ? transposed->order : axis_range(0, node.type.rank());
  const Value padded = transposed != nullptr ? operands[0].operand(0) : operands[0];
  const auto* given = padded.node().as<op::Pad>();
  if (given == nullptr) return std::nullopt;
  op::Pad pad;
  for (int axis : order) {
    pad.before.push_back(given->before[axis]);
    pad.after.push_back(given->after[axis]);
  }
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
  return emit(conv, {transpose(padded.operand(0), order), operands[1]});
}

}  // namespace

Graph absorb_padding(const Graph& graph) { return Rewriter::run(graph, rule); }

}  // namespace fusee::detail
