#include "backends/cpu/gemm/weights/weights.h"

namespace fusee::detail::cpu {

Weights choose_weights(const Context& context, const Node& node) {
  if (node.type.dtype == f64) return float64_weights(context, node);
  if (std::optional<Weights> weights = quantised_weights(context, node)) return *weights;
  return choose_float_weights(context, node, FloatWeights(context, node));
}

Weights choose_float_weights(const Context& context, const Node& /*node*/,
                             const FloatWeights& floats) {
  return float32_weights(context, floats);
}

}  // namespace fusee::detail::cpu
