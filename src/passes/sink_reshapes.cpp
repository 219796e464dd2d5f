#include <unordered_set>

#include "passes/passes.h"
#include "passes/quantisation.h"
#include "passes/rewriter.h"

namespace fusee::detail {

Graph sink_reshapes(const Graph& graph) {
  std::unordered_set<ValueId> epilogues;  // Elementwise values that follow from a product.
  const auto ends_product = [&](Value x) {
    return x.node().is<op::Matmul>() || x.node().is<op::Conv>() || epilogues.contains(x.id);
  };
  const auto reshapes_product = [&](Value x) {
    return x.node().is<op::Reshape>() && ends_product(x.operand(0));
  };

  const auto rule = [&](Rewriter&, const Node& node,
                        std::span<const Value> operands) -> std::optional<Value> {
    if (node.is<op::Reshape>() && operands[0].node().is<op::Reshape>()) {
      return reshape(operands[0].operand(0), node.type.shape);
    }
    if (!acts_on_elements(node)) return std::nullopt;
    const Shape& shape = node.type.shape;
    // The latest product is the one whose epilogue this can be.
    std::optional<Value> product;
    for (Value operand : operands) {
      if (operand.shape() != shape || !(reshapes_product(operand) || ends_product(operand)))
        continue;
      const Value source = reshapes_product(operand) ? operand.operand(0) : operand;
      if (!product || source.id > product->id) product = source;
    }
    if (!product) return std::nullopt;

    const Shape inner = product->shape();
    std::vector<Value> moved;
    for (Value operand : operands) {
      if (inner == shape || operand.rank() == 0) {
        moved.push_back(operand);
      } else if (operand.shape() == shape) {
        moved.push_back(reshape(reshapes_product(operand) ? operand.operand(0) : operand, inner));
      } else if (is_row(operand) && inner.back() == shape.back()) {
        moved.push_back(reshape(operand, {operand.size(-1)}));
      } else {
        return std::nullopt;
      }
    }
    const Value result = emit(node.op, moved);
    if (result.rank() > 0) epilogues.insert(result.id);
    return reshape(result, shape);
  };
  return Rewriter::run(graph, rule);
}

}  // namespace fusee::detail
