#include <cmath>

#include "passes/passes.h"
#include "passes/rewriter.h"
#include "passes/weight_values.h"

namespace fusee::detail {
namespace {

// Whether a `quantise` turns zeros into zeros, with the same scales for every pixel.
bool keeps_padding(Value quantised, int channel_axis) {
  const auto* op = quantised.node().as<op::Quantise>();
  if (op == nullptr || op->low > 0 || op->high < 0 || scalar_of(quantised.operand(2)) != 0) {
    return false;
  }
  const Value scale = quantised.operand(1);
  const auto* held = scale.node().as<op::Constant>();
  if (held == nullptr || !std::isfinite(magnitudes_of(held->value).largest)) return false;
  const int axis = channel_axis - quantised.rank() + scale.rank();
  return scale.numel() == (axis >= 0 ? scale.size(axis) : Size(1));
}

std::optional<Value> rule(Rewriter&, const Node& node, std::span<const Value> operands) {
  if (!node.is<op::Conv>()) return std::nullopt;
  // An image that comes in channels-first is padded before it is transposed.
  const auto* transposed = operands[0].node().as<op::Transpose>();
  const Axes order = transposed != nullptr ? transposed->order : axis_range(0, node.type.rank());
  const Value image = transposed != nullptr ? operands[0].operand(0) : operands[0];
  const bool is_quantised = keeps_padding(image, order.back());
  const Value padded = is_quantised ? image.operand(0) : image;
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
  Value x = padded.operand(0);
  if (is_quantised) x = emit(Op(image.node().op), {x, image.operand(1), image.operand(2)});
  return emit(conv, {transpose(x, order), operands[1]});
}

}  // namespace

Graph absorb_padding(const Graph& graph) { return Rewriter::run(graph, rule); }

}  // namespace fusee::detail
