#include "passes/fold_scales.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"
#include "plan/shapes.h"

namespace fusee::detail::cuda {

Graph fold_norms(const Graph& graph) {
  const auto readers = graph.readers();
  ScaleFolding folding;
  const auto rule = [&](Rewriter& out, const Node& node,
                        std::span<const Value>) -> std::optional<Value> {
    if (!node.is<op::Convert>() || !is_half(node.type.dtype)) return std::nullopt;
    // Walks up the first operands, as long as nothing else reads them.
    ValueId at = node.inputs[0];
    const auto is_next = [&](bool matches) {
      return matches && readers[at].size() == 1 && graph[at].type.shape == node.type.shape;
    };
    const auto channels = [&](Fn fn) -> std::optional<Value> {
      if (!is_next(graph[at].is(fn))) return std::nullopt;
      const Value row = out.replacement(graph[at].inputs[1]);
      if (!is_channel_constant(row)) return std::nullopt;
      at = graph[at].inputs[0];
      return widen(reshape(row, {row.numel()}));
    };
    std::optional<Value> shift = channels(Fn::add);
    const std::optional<Value> scale = channels(Fn::mul);
    if (!shift || !scale || shift->dtype() != f32 || !is_next(graph[at].is<op::Convert>())) {
      return std::nullopt;
    }
    at = graph[at].inputs[0];
    if (graph[at].type.dtype != node.type.dtype) return std::nullopt;
    if (const std::optional<Value> bias = channels(Fn::add)) shift = *shift + *bias * *scale;
    const Node& product = graph[at];
    if (!is_next(product.is<op::Conv>() || product.is<op::Matmul>())) return std::nullopt;
    const Value weight = out.replacement(product.inputs[1]);
    if (!out.is_constant(weight) || !folding.is_safe(weight, *scale)) return std::nullopt;
    Shape aligned(weight.rank(), 1);
    (product.is<op::Conv>() ? aligned.front() : aligned.back()) = scale->size(0);
    const Value folded = convert(widen(weight) * reshape(*scale, aligned), node.type.dtype);
    return emit(product.op, {out.replacement(product.inputs[0]), folded}) +
           convert(*shift, node.type.dtype);
  };
  return Rewriter::run(graph, rule);
}

}  // namespace fusee::detail::cuda
