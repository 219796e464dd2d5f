#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

bool anchors(const Graph& graph, ValueId value) {
  const Node& node = graph[value];
  if (node.type.dtype != f32) return node.type.dtype == f64 && node.is<op::Matmul>();
  if (const auto* conv = node.as<op::Conv>()) return conv->sliding.stride.size() <= 3;
  return node.is<op::Matmul>();
}

}  // namespace fusee::detail::cpu
