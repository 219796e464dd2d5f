#include "backends/cpu/gemm/weights/weights.h"

namespace fusee::detail::cpu {
namespace {

// Encoding the rows would only slow down a product that never has enough for pairs. Large weights
// keep one format all the same, so that a program's methods share them.
bool is_small(const Node& node, const FloatWeights& floats) {
  const Shape& shape = node.type.shape;
  return product(std::span(shape).first(shape.size() - 1)).range().max < kFewestPairedRows &&
         floats.depth() * floats.columns() <= kLargestCached;
}

}  // namespace

Accuracy accuracy_of(const Node& product) {
  const auto* conv = product.as<op::Conv>();
  return conv != nullptr ? conv->accuracy : product.as<op::Matmul>()->accuracy;
}

Weights choose_weights(const Context& context, const Node& node) {
  if (node.type.dtype == f64) return float64_weights(context, node);
  if (std::optional<Weights> weights = quantised_weights(context, node)) return *weights;
  return choose_float_weights(context, node, FloatWeights(context, node));
}

Weights choose_float_weights(const Context& context, const Node& node, const FloatWeights& floats) {
  std::optional<Weights> weights;
  if (accuracy_of(node) == Accuracy::int16) weights = int16_weights(context, floats);
  if (!weights && !is_small(node, floats)) weights = paired_weights(context, floats);
  return weights ? *weights : float32_weights(context, floats);
}

}  // namespace fusee::detail::cpu
