#include "backends/cpu/steps/quantisation.h"

#include <cmath>

#include "passes/dependence.h"
#include "passes/quantisation.h"
#include "passes/quantised_weights.h"

namespace fusee::detail::cpu {
namespace {

std::optional<float> number_in(const Node& node) {
  const auto* held = node.as<op::Constant>();
  if (held == nullptr || node.type.dtype != f32 || held->value.numel() != 1) return std::nullopt;
  return *held->value.data<float>();
}

std::optional<WeightFormat> format_of(const Graph& graph, const Node& weight) {
  const op::Dequantise& op = *weight.as<op::Dequantise>();
  const std::optional<float> zero = number_in(graph[weight.inputs[2]]);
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

std::optional<QuantisedWeight> find_quantised_weight(const Graph& graph, const Node& product) {
  const std::optional<ValueId> found = quantised_weight(graph, product);
  if (!found || detail::product(graph[*found].type.shape) == 0) return std::nullopt;
  const Node& weight = graph[*found];
  const std::optional<WeightFormat> format = format_of(graph, weight);
  // A convolution reuses each weight so often that Winograd's method is worth more than 16 bits.
  if (!format || (product.is<op::Conv>() && format != WeightFormat::int8)) return std::nullopt;
  return QuantisedWeight{*format, *weight.type.shape[0].constant(), weight.inputs[0],
                         weight.inputs[1]};
}

std::optional<QuantisedInput> find_quantised_input(const Graph& graph, const Node& product) {
  ValueId value = product.inputs[0];
  while (graph[value].is_view()) value = graph[value].inputs[0];
  const Node& node = graph[value];
  if (!node.is<op::Dequantise>() || !acts_on_elements(node)) return std::nullopt;
  const DType bytes = graph[node.inputs[0]].type.dtype;
  const float scale = number_in(graph[node.inputs[1]]).value_or(NAN);
  const float zero = number_in(graph[node.inputs[2]]).value_or(NAN);
  const float lowest = bytes == i8 ? -128 : 0;
  const bool fits = (bytes == i8 || bytes == u8) && scale > 0x1p-100F && scale < 0x1p100F &&
                    zero == std::round(zero) && zero >= lowest && zero <= lowest + 255;
  return fits ? std::optional(QuantisedInput{value, scale}) : std::nullopt;
}

Graph lower_quantisation(const Graph& graph) {
  const std::vector<bool> constant = constant_values(graph);
  std::vector<bool> kept(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const std::optional<ValueId> weight = quantised_weight(graph, node);
    if (!weight || !constant[*weight] || !find_quantised_weight(graph, node)) continue;
    kept[*weight] = true;
    if (const auto input = find_quantised_input(graph, node)) kept[input->dequantise] = true;
  }
  return expand_quantisation(graph, kept);
}

}  // namespace fusee::detail::cpu
