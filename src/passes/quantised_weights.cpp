#include "passes/quantised_weights.h"

#include "core/element.h"
#include "ir/text_form.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

// The shape of a scale with an element for each channel, or for each of its groups.
Shape full_scale_shape(const Node& weight) {
  const Shape& whole = weight.type.shape;
  Shape shape(whole.size(), 1);
  shape[0] = whole[0];
  if (const int64_t group = weight.as<op::Dequantise>()->group; group > 0) {
    shape.back() = floor_div(whole.back(), group);
  }
  return shape;
}

bool is_canonical(const Graph& graph, const Node& weight) {
  const auto* op = weight.as<op::Dequantise>();
  if (op == nullptr) return false;
  const Type& scale = graph[weight.inputs[1]].type;
  const Node& zero = graph[weight.inputs[2]];
  if (!zero.is<op::Constant>() || zero.type != Type{f32, {}}) return false;
  const bool is_full = scale.shape == full_scale_shape(weight);
  if (op->group > 0) return is_full && weight.type.rank() == 2;
  return scale.dtype == f32 && (is_full || product(scale.shape) == 1);
}

bool swaps_matrix_axes(const Node& node) {
  return node.is<op::Transpose>() && node.as<op::Transpose>()->order == Axes{1, 0};
}

bool widens_half(Value x) {
  return x.node().is<op::Convert>() && x.dtype() == f32 &&
         (x.operand(0).dtype() == f16 || x.operand(0).dtype() == bf16);
}

// The float32 that every element of a value is, as the zero points of symmetric weights are.
std::optional<float> common_element(Value x) {
  while (x.node().is_view() || (x.node().is<op::Convert>() && x.dtype() == f32)) x = x.operand(0);
  const auto* held = x.node().as<op::Constant>();
  if (held == nullptr || held->value.numel() == 0 || x.dtype() == boolean ||
      is_complex(x.dtype())) {
    return std::nullopt;
  }
  const Tensor dense = held->value.dense();
  const auto first = read_element<float>(dense);
  for (int64_t i = 1, count = dense.numel(); i < count; ++i) {
    if (read_element<float>(dense, i) != first) return std::nullopt;
  }
  return first;
}

// A weight as a `dequantise` with its channels first. They are its second axis if `transposed`.
std::optional<Value> as_dequantise(Value weight, bool transposed) {
  for (; swaps_matrix_axes(weight.node()); weight = weight.operand(0)) transposed = !transposed;
  Graph& graph = *weight.graph;
  const auto channels_first = [&](Value x) {
    return transposed && x.rank() > 0 ? swap_axes(with_rank(x, 2), 0, 1) : x;
  };
  if (widens_half(weight)) {
    return emit(op::Dequantise{},
                {channels_first(weight.operand(0)), scalar(graph, f32, 1), scalar(graph, f32, 0)});
  }
  if (!weight.node().is<op::Dequantise>()) return std::nullopt;
  const op::Dequantise op = *weight.node().as<op::Dequantise>();
  const std::optional<float> zero = common_element(weight.operand(2));
  if (!zero || (transposed && (op.per_byte > 1 || op.group > 0))) return std::nullopt;
  const Value scale = op.group > 0 ? weight.operand(1) : convert(weight.operand(1), f32);
  return emit(
      op, {channels_first(weight.operand(0)), channels_first(scale), scalar(graph, f32, *zero)});
}

std::optional<Value> rule(Rewriter& out, const Node& node, std::span<const Value> operands) {
  const auto* matmul = node.as<op::Matmul>();
  const bool has_channels = matmul != nullptr ? operands[1].rank() == 2 : node.is<op::Conv>();
  if (!has_channels || !out.is_constant(operands[1])) return std::nullopt;
  const std::optional<Value> weight = as_dequantise(operands[1], matmul != nullptr);
  if (!weight || !is_canonical(out.graph(), weight->node())) return std::nullopt;
  if (matmul == nullptr) return emit(node.op, {operands[0], *weight});

  // In a bfloat16 model, rounding the activations to that type changes nothing.
  op::Matmul op = *matmul;
  Value x = operands[0];
  while (x.node().is_view()) x = x.operand(0);
  if (op.accuracy == Accuracy::exact && widens_half(x) && x.operand(0).dtype() == bf16) {
    op.accuracy = Accuracy::bfloat16;
  }
  return emit(op, {operands[0], swap_axes(*weight, 0, 1)});
}

}  // namespace

std::optional<ValueId> quantised_weight(const Graph& graph, const Node& product) {
  if (!product.is<op::Matmul>() && !product.is<op::Conv>()) return std::nullopt;
  ValueId weight = product.inputs[1];
  if (product.is<op::Matmul>()) {
    if (!swaps_matrix_axes(graph[weight])) return std::nullopt;
    weight = graph[weight].inputs[0];
  }
  return is_canonical(graph, graph[weight]) ? std::optional(weight) : std::nullopt;
}

Value scale_channels(Value weight, Value factors) {
  Shape aligned(weight.rank(), 1);
  aligned[0] = factors.size(0);
  const Value scale = convert(weight.operand(1), f32) * reshape(factors, aligned);
  return emit(weight.node().op, {weight.operand(0), scale, weight.operand(2)});
}

std::string weight_format(const Graph& graph, ValueId weight) {
  const Node& node = graph[weight];
  return cat(op_key(node.op), ' ', graph[node.inputs[0]].type.dtype, ' ',
             graph[node.inputs[1]].type.dtype, ' ', op_key(graph[node.inputs[2]].op));
}

Value join_channels(std::span<const Value> weights) {
  std::vector<Value> values, scales;
  for (const Value weight : weights) {
    values.push_back(weight.operand(0));
    scales.push_back(broadcast(weight.operand(1), full_scale_shape(weight.node())));
  }
  const Value joined[] = {concat(values, 0), concat(scales, 0), weights[0].operand(2)};
  return emit(weights[0].node().op, joined);
}

Graph canonicalise_weights(const Graph& graph) { return Rewriter::run(graph, rule); }

}  // namespace fusee::detail
