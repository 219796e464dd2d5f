#include "passes/fold_scales.h"

#include "core/element.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

// `product + bias`, where the weight and the bias are constants.
struct Affine {
  Value product;
  std::optional<Value> bias;
};

Value scaled(Value product, Value scale) {
  const Value weight = product.operand(1);
  if (product.node().is<op::Conv>()) {
    Shape filters(weight.rank(), 1);
    filters[0] = scale.size(0);
    const Value folded = weight * reshape(scale, filters);
    return emit(product.node().op, {product.operand(0), folded});
  }
  return matmul(product.operand(0), weight * scale);
}

bool is_pointwise(const op::Conv& conv, Value filters) {
  const auto are = [](const auto& values, int64_t wanted) {
    return std::ranges::all_of(values, [&](const auto& value) { return value == wanted; });
  };
  const Shape shape = filters.shape();
  return conv.groups == 1 && are(std::span(shape).subspan(2), 1) && are(conv.sliding.stride, 1) &&
         are(conv.sliding.before, 0) && are(conv.sliding.after, 0);
}

// Moves a gate on each image's channels, as in squeeze-and-excitation, onto the weights of the
// pointwise convolution that follows, where those are much smaller than the image.
std::optional<Value> gate_weights(Rewriter& out, const Node& node,
                                  std::span<const Value> operands) {
  const auto* conv = node.as<op::Conv>();
  if (conv == nullptr || !operands[0].node().is(Fn::mul) || !out.sole_reader(0) ||
      !out.is_constant(operands[1]) || !is_pointwise(*conv, operands[1])) {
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
    if (x.shape() != shape || gate.shape() != gate_shape || out.is_constant(gate)) continue;
    const Value weights = swap_axes(reshape(operands[1], {filters, channels}), 0, 1);
    const Value gated = weights * reshape(gate, {images, channels, 1});
    return reshape(matmul(reshape(x, {images, pixels, channels}), gated), node.type.shape);
  }
  return std::nullopt;
}

}  // namespace

bool can_scale_weights(DType dtype, Value scale) {
  if (dtype != f16) return true;
  // Its normal numbers reach only from 6e-5 to 65504.
  const Tensor dense = scale.node().as<op::Constant>()->value.dense();
  double largest = 0;
  for (int64_t i = 0; i < dense.numel(); ++i) {
    largest = std::max(largest, std::abs(read_element<double>(dense, i)));
  }
  return largest >= 0x1p-5 && largest <= 0x1p5;
}

Graph fold_scales(const Graph& graph) {
  std::unordered_map<ValueId, Affine> affine;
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
    if (node.is(Fn::mul) && !can_scale_weights(node.type.dtype, operands[1 - side])) {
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
  return sink_reshapes(Rewriter::run(Rewriter::run(graph, rule), gate_weights));
}

}  // namespace fusee::detail
