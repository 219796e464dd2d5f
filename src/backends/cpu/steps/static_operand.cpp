#include "backends/cpu/steps/static_operand.h"

#include <cmath>
#include <ranges>

#include "backends/cpu/gemm/kernels/static_int8.h"
#include "backends/cpu/steps/quantisation.h"
#include "passes/quantisation.h"
#include "passes/rewriter.h"

namespace fusee::detail::cpu {
namespace {

// Passes have merged views, so a longer chain is a rarity, and to follow it could take long.
constexpr size_t kMostViews = 8;

const Tensor* floats_in(const Node& node) {
  const auto* held = node.as<op::Constant>();
  return held != nullptr && node.type.dtype == f32 ? &held->value : nullptr;
}

bool is_byte(DType dtype) { return dtype == u8 || dtype == i8; }

bool fits(DType bytes, double number) {
  const double lowest = bytes == i8 ? -128 : 0;
  return number == std::round(number) && number >= lowest && number <= lowest + 255;
}

bool has_static_weight(const Graph& graph, const Node& product) {
  const std::optional<QuantisedWeight> weight = find_quantised_weight(graph, product);
  if (!weight || weight->format != WeightFormat::int8) return false;
  const auto* conv = product.as<op::Conv>();
  const int64_t elements = evaluate(graph[weight->values].type.shape, {}).product();
  return (conv == nullptr || (conv->groups == 1 && conv->sliding.stride.size() <= 3)) &&
         elements / weight->columns <= kDeepestStatic;
}

// Whether a scale that broadcasts to the first view's operand runs along the last one's last axis.
bool ends_on_last_axis(const Graph& graph, const Tensor& scale, std::span<const ValueId> views,
                       int rank) {
  int axis = rank - 1;
  for (const ValueId view : views) {
    const auto* transposed = graph[view].as<op::Transpose>();
    if (transposed == nullptr || rank == 0) return false;
    axis = transposed->order[axis];
  }
  axis -= rank - static_cast<int>(scale.rank());
  return axis >= 0 && scale.shape()[axis] == scale.numel();
}

std::optional<Value> separate(const Graph& graph, Rewriter& out, const Node& product) {
  std::vector<ValueId> views;  // From the product back.
  ValueId value = product.inputs[0];
  for (; graph[value].is_view() && views.size() < kMostViews; value = graph[value].inputs[0]) {
    views.push_back(value);
  }
  const Node& node = graph[value];
  if ((!node.is<op::Quantise>() && !node.is<op::Dequantise>()) || !acts_on_elements(node))
    return {};
  const Tensor *scale = floats_in(graph[node.inputs[1]]), *zero = floats_in(graph[node.inputs[2]]);
  if (scale == nullptr || zero == nullptr || zero->numel() != 1 ||
      graph[node.inputs[0]].type.shape != node.type.shape ||
      (scale->numel() != 1 && !ends_on_last_axis(graph, *scale, views, node.type.rank()))) {
    return {};
  }
  Value x = out.replacement(node.inputs[0]);
  for (const ValueId view : std::views::reverse(views)) x = emit(graph[view].op, {x});
  const auto flat = [&](const Tensor& any) {
    const Tensor dense = any.dense();
    return constant(out.graph(), Tensor(f32, {dense.numel()}, {1}, dense.data(), dense.owner()));
  };
  return emit(node.op, {x, flat(*scale), flat(*zero)});
}

}  // namespace

bool quantises_to_bytes(const Graph& graph, const Node& node) {
  const auto* op = node.as<op::Quantise>();
  if (op == nullptr) return false;
  const Tensor* inverse = floats_in(graph[node.inputs[1]]);
  if (inverse == nullptr || inverse->numel() == 0 ||
      (inverse->numel() != 1 && inverse->shape().back() != inverse->numel())) {
    return false;
  }
  const Tensor dense = inverse->dense();
  if (!std::ranges::all_of(std::span(dense.data<float>(), dense.numel()),
                           [](float each) { return std::isfinite(each); })) {
    return false;
  }
  const double zero = number_in(graph[node.inputs[2]]);
  const auto low = static_cast<double>(op->low), high = static_cast<double>(op->high);
  if (op->dtype == f32) return zero == 0 && low <= 0 && high >= 0 && high - low < 255;
  return is_byte(op->dtype) && fits(op->dtype, zero) && fits(op->dtype, low) &&
         fits(op->dtype, high);
}

std::optional<StaticOperand> find_static_operand(const Graph& graph, const Node& product) {
  if (!has_static_weight(graph, product)) return std::nullopt;
  const ValueId value = product.inputs[0];
  const Node& node = graph[value];
  if (quantises_to_bytes(graph, node)) {
    return StaticOperand{value, 1, static_cast<int>(-node.as<op::Quantise>()->low)};
  }
  if (!node.is<op::Dequantise>() || !acts_on_elements(node)) return std::nullopt;
  const Type& bytes = graph[node.inputs[0]].type;
  const float scale = number_in(graph[node.inputs[1]]), zero = number_in(graph[node.inputs[2]]);
  if (!is_byte(bytes.dtype) || bytes.shape != node.type.shape || !fits(bytes.dtype, zero) ||
      !(scale > 0x1p-100F && scale < 0x1p100F)) {
    return std::nullopt;
  }
  return StaticOperand{value, scale, static_cast<int>(zero) + (bytes.dtype == i8 ? 128 : 0)};
}

Graph separate_static_operands(const Graph& graph) {
  ValueId first = 0;
  while (first < graph.size() && !has_static_weight(graph, graph[first])) ++first;
  if (first == graph.size()) return graph;
  const auto rule = [&](Rewriter& out, const Node& node,
                        std::span<const Value> operands) -> std::optional<Value> {
    if (!has_static_weight(graph, node)) return std::nullopt;
    const std::optional<Value> x = separate(graph, out, node);
    return x ? std::optional(emit(node.op, {*x, operands[1]})) : std::nullopt;
  };
  return Rewriter::run(graph, rule);
}

}  // namespace fusee::detail::cpu
