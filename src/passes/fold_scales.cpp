#include "passes/fold_scales.h"

#include <cmath>

#include "passes/passes.h"
#include "passes/quantised_weights.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

// `product + bias`, where the weight and the bias are constants.
struct Affine {
  Value product;
  std::optional<Value> bias;
};

Value scaled_weight(Value product, Value scale) {
  const Value weight = product.operand(1);
  const bool is_conv = product.node().is<op::Conv>();
  if (const std::optional<ValueId> quantised = quantised_weight(*product.graph, product.node())) {
    const Value folded = scale_channels({product.graph, *quantised}, scale);
    return is_conv ? folded : swap_axes(folded, 0, 1);
  }
  if (!is_conv) return weight * scale;
  Shape filters(weight.rank(), 1);
  filters[0] = scale.size(0);
  return weight * reshape(scale, filters);
}

Value scaled(Value product, Value scale) {
  const Value weight = scaled_weight(product, scale);
  return emit(product.node().op, {product.operand(0), weight});
}

bool is_pointwise(const op::Conv& conv, Value filters) {
  const auto are = [](const auto& values, int64_t wanted) {
    return std::ranges::all_of(values, [&](const auto& value) { return value == wanted; });
  };
  const Shape shape = filters.shape();
  return conv.groups == 1 && are(std::span(shape).subspan(2), 1) && are(conv.sliding.stride, 1) &&
         are(conv.sliding.before, 0) && are(conv.sliding.after, 0);
}

// Whether the value is a sigmoid or a hard sigmoid, and so lies from 0 to 1.
bool is_gate(Value x) {
  while (x.node().is_view() || x.node().is<op::Convert>()) x = x.operand(0);
  if (x.node().is(Fn::sigmoid)) return true;
  const auto is = [](Value y, Fn fn, double number) {
    return y.node().is(fn) && scalar_of(y.operand(1)) == number;
  };
  return is(x, Fn::div, 6) && is(x.operand(0), Fn::min, 6) &&
         is(x.operand(0).operand(0), Fn::max, 0);
}

// Moves a gate on each image's channels, as in squeeze-and-excitation, onto the weights of the
// pointwise convolution that follows, where those are much smaller than the image.
std::optional<Value> gate_weights(ScaleFolding& folding, Rewriter& out, const Node& node,
                                  std::span<const Value> operands) {
  const auto* conv = node.as<op::Conv>();
  // Gated weights would be floats, which gives up the integer kernel.
  if (conv == nullptr || conv->accuracy == Accuracy::int8) return std::nullopt;
  if (!operands[0].node().is(Fn::mul) || !out.sole_reader(0) || !out.is_constant(operands[1]) ||
      !is_pointwise(*conv, operands[1])) {
    return std::nullopt;
  }
  const Shape shape = operands[0].shape();
  const Size pixels = product(std::span(shape).subspan(1, shape.size() - 2));
  const Size& filters = node.type.shape.back();
  const Size& images = shape[0];
  const Size& channels = shape.back();
  // Gated weights have to be packed in each call, which costs about what gating them does.
  if (!always(less(filters * 4, pixels))) return std::nullopt;
  Shape gate_shape(shape.size(), 1);
  gate_shape.front() = images;
  gate_shape.back() = channels;
  for (const size_t side : {0, 1}) {
    const Value x = operands[0].operand(side), gate = operands[0].operand(1 - side);
    if (x.shape() != shape || gate.shape() != gate_shape || out.is_constant(gate) ||
        !folding.is_safe_gate(operands[1], gate)) {
      continue;
    }
    const Value weights = swap_axes(reshape(operands[1], {filters, channels}), 0, 1);
    const Value gated = weights * reshape(gate, {images, channels, 1});
    const Value rows = reshape(x, {images, pixels, channels});
    return reshape(emit(op::Matmul{conv->accuracy}, {rows, gated}), node.type.shape);
  }
  return std::nullopt;
}

}  // namespace

std::optional<ScaleFolding::Bounds> ScaleFolding::bounds(Value weight, int depth) {
  constexpr int deepest = 16;
  if (const auto found = known_.find(weight.id); found != known_.end()) return found->second;
  if (depth == deepest) return std::nullopt;
  const std::optional<Bounds> found = find_bounds(weight, depth);
  return known_[weight.id] = found;
}

std::optional<ScaleFolding::Bounds> ScaleFolding::find_bounds(Value weight, int depth) {
  if (is_complex(weight.dtype())) return std::nullopt;
  if (!is_floating(weight.dtype())) {
    return Bounds{{1, std::ldexp(1, 8 * static_cast<int>(element_size(weight.dtype())))}};
  }
  const Node& node = weight.node();
  if (const auto* held = node.as<op::Constant>()) {
    const Magnitudes magnitudes = magnitudes_of(held->value);
    return Bounds{magnitudes, is_fixed_point(held->value, magnitudes.largest)};
  }
  if (node.is_view() || node.is<op::Convert>() || node.is<op::Take>() ||
      (node.is<op::Pad>() && scalar_of(weight.operand(1)) == 0)) {
    return bounds(weight.operand(0), depth + 1);
  }
  // The scales of groups are stored in 16 bits, which could not hold a further factor.
  const auto* dequantise = node.as<op::Dequantise>();
  const bool only_scales =
      dequantise != nullptr && dequantise->group == 0 && scalar_of(weight.operand(2)) == 0;
  if (!node.is(Fn::mul) && !only_scales) return std::nullopt;
  if (scalar_of(weight.operand(1)) == 1) return bounds(weight.operand(0), depth + 1);
  const auto a = bounds(weight.operand(0), depth + 1), b = bounds(weight.operand(1), depth + 1);
  if (!a || !b) return std::nullopt;
  return Bounds{{a->magnitudes.smallest * b->magnitudes.smallest,
                 a->magnitudes.largest * b->magnitudes.largest}};
}

bool ScaleFolding::is_safe(Value weight, Value scale) {
  const std::optional<Bounds> weights = bounds(weight, 0), scales = bounds(scale, 0);
  // A sum that was exact would be rounded at every term.
  if (!weights || !scales || weights->is_fixed_point) return false;
  const Magnitudes w = weights->magnitudes, s = scales->magnitudes;
  if (weight.dtype() == f16) {
    // Most layers have weights below its normal numbers, which start at 6e-5. It is enough that
    // the spacing of those stays far below the rounding of the large weights.
    return w.largest * s.smallest >= 0x1p-8 && w.largest * s.largest <= 0x1p15;
  }
  const double limit = weight.dtype() == f64 ? 0x1p1022 : 0x1p126;
  return w.smallest * s.smallest >= 1 / limit && w.largest * s.largest <= limit;
}

// A gate cannot make a weight overflow, and is itself zero or about normal. Weights that are not
// all tiny then lose at most a few digits, and only where the gate is about to underflow anyway.
bool ScaleFolding::is_safe_gate(Value weight, Value gate) {
  if (!is_gate(gate)) return false;
  const std::optional<Bounds> weights = bounds(weight, 0);
  return weights && weights->magnitudes.largest >= 0x1p-8;
}

Graph fold_scales(const Graph& graph) {
  std::unordered_map<ValueId, Affine> affine;
  ScaleFolding folding;
  const auto rule = [&](Rewriter& out, const Node& node,
                        std::span<const Value> operands) -> std::optional<Value> {
    if (!is_floating(node.type.dtype)) return std::nullopt;
    if ((node.is<op::Matmul>() || node.is<op::Conv>()) && out.is_constant(operands[1])) {
      const Value product = emit(node.op, operands);
      affine.emplace(product.id, Affine{product});
      return product;
    }
    if (!node.is(Fn::add) && !node.is(Fn::mul)) return std::nullopt;
    const size_t side = affine.contains(operands[0].id) ? 0 : 1;
    const auto found = affine.find(operands[side].id);
    if (found == affine.end() || !out.sole_reader(side) ||
        operands[side].shape() != node.type.shape || !is_channel_constant(operands[1 - side])) {
      return std::nullopt;
    }
    if (node.is(Fn::mul) &&
        !folding.is_safe(found->second.product.operand(1), operands[1 - side])) {
      return std::nullopt;
    }
    const Value channels = reshape(operands[1 - side], {operands[1 - side].numel()});
    Affine next = found->second;
    if (node.is(Fn::add)) {
      next.bias = next.bias ? *next.bias + channels : channels;
    } else {
      next.product = scaled(next.product, channels);
      if (next.bias) next.bias = *next.bias * channels;
    }
    const Value result = next.bias ? next.product + *next.bias : next.product;
    affine.insert_or_assign(result.id, next);
    return result;
  };
  ScaleFolding gating;
  const auto gate = [&](Rewriter& out, const Node& node, std::span<const Value> operands) {
    return gate_weights(gating, out, node, operands);
  };
  return sink_reshapes(Rewriter::run(Rewriter::run(graph, rule), gate));
}

}  // namespace fusee::detail
