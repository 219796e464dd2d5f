#include "backends/cpu/steps/quantisation.h"

#include <cmath>

#include "backends/cpu/steps/static_operand.h"
#include "passes/dependence.h"
#include "passes/quantisation.h"
#include "passes/quantised_weights.h"

namespace fusee::detail::cpu {
namespace {

std::optional<WeightFormat> format_of(const Graph& graph, const Node& weight) {
  const op::Dequantise& op = *weight.as<op::Dequantise>();
  const float zero = number_in(graph[weight.inputs[2]]);
  if (op.per_byte == 2 && op.group == kBlockDepth && zero == 8 &&
      graph[weight.inputs[1]].type.dtype == bf16) {
    return WeightFormat::int4;
  }
  if (!acts_on_elements(weight) || zero != 0) return std::nullopt;
  const DType dtype = graph[weight.inputs[0]].type.dtype;
  if (dtype == i8) return WeightFormat::int8;
  if (dtype == f16) return WeightFormat::float16;
  return dtype == bf16 ? std::optional(WeightFormat::bfloat16) : std::nullopt;
}

}  // namespace

float number_in(const Node& node) {
  const auto* held = node.as<op::Constant>();
  const bool is_number = held != nullptr && node.type.dtype == f32 && held->value.numel() == 1;
  return is_number ? *held->value.data<float>() : NAN;
}

std::optional<QuantisedWeight> find_quantised_weight(const Graph& graph, const Node& product) {
  const std::optional<ValueId> found = quantised_weight(graph, product);
  if (!found) return std::nullopt;
  const Node& weight = graph[*found];
  if (!is_static(weight.type.shape) || detail::product(weight.type.shape) == 0) return std::nullopt;
  const std::optional<WeightFormat> format = format_of(graph, weight);
  // A convolution reuses each weight so often that Winograd's method is worth more than 16 bits.
  if (!format || (product.is<op::Conv>() && format != WeightFormat::int8)) return std::nullopt;
  return QuantisedWeight{*format, *weight.type.shape[0].constant(), weight.inputs[0],
                         weight.inputs[1]};
}

Graph lower_quantisation(const Graph& source) {
  const Graph graph = separate_static_operands(source);
  const std::vector<bool> constant = constant_values(graph);
  std::vector<bool> kept(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const std::optional<ValueId> weight = quantised_weight(graph, node);
    if (!weight || !constant[*weight] || !find_quantised_weight(graph, node)) continue;
    kept[*weight] = true;
    const std::optional<StaticOperand> operand = find_static_operand(graph, node);
    if (!operand) continue;
    kept[operand->node] = true;
    if (graph[operand->node].is<op::Quantise>()) continue;
    ValueId bytes = graph[operand->node].inputs[0];
    while (graph[bytes].is_view()) bytes = graph[bytes].inputs[0];
    kept[bytes] = quantises_to_bytes(graph, graph[bytes]);
  }
  return expand_quantisation(graph, kept);
}

}  // namespace fusee::detail::cpu
