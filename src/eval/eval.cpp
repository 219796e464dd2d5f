#include "eval/eval.h"

#include <numeric>

#include "eval/conversion.h"
#include "eval/families.h"
#include "fusee/error.h"
#include "ir/composites.h"
#include "ir/size_limits.h"
#include "ir/strided_view.h"

namespace fusee::detail::eval {
namespace {

Tensor compute(const op::Constant& op, const Call& /*call*/) { return op.value; }

Tensor compute(const op::SizeValue& op, const Call& call) {
  Tensor out = call.empty_result();
  *out.data<int64_t>() = op.value.evaluate(call.symbols);
  return out;
}

Tensor compute(const op::Iota& /*op*/, const Call& call) {
  Tensor out = call.empty_result();
  std::iota(out.data<int64_t>(), out.data<int64_t>() + out.numel(), int64_t{0});
  return out;
}

Tensor compute(const op::Convert& op, const Call& call) {
  return converted_copy(call.operands[0], op.dtype);
}

Tensor evaluate_view(const Node& node, const Tensor& x, Bindings symbols) {
  const std::optional<Strided> view = apply_view(node, {x.shape(), x.strides()}, symbols);
  if (!view) return evaluate_view(node, x.clone(), symbols);
  // An empty slice may start anywhere, even outside the memory.
  const int64_t offset = view->shape.product() == 0 ? 0 : view->offset;
  return {x.dtype(), view->shape, view->strides,
          x.data<std::byte>() + offset * element_size(x.dtype()), x.owner()};
}

Tensor evaluate_composite(const Op& op, const Call& call) {
  if (call.shape.product() == 0) return call.empty_result();
  Graph expansion;
  std::vector<Value> inputs;
  for (const Tensor& x : call.operands) {
    inputs.push_back(input(expansion, cat(inputs.size()), {x.dtype(), to_shape(x.shape())}));
  }
  expansion.add_output(expand_composite(op, inputs).id);
  return run(expansion, call.operands, {})[0].clone();
}

// For each value, the node after which it is no longer needed.
std::vector<ValueId> last_uses(const Graph& graph) {
  std::vector<ValueId> last(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    last[id] = id;
    for (const ValueId operand : graph[id].inputs) last[operand] = id;
  }
  for (const ValueId output : graph.outputs()) last[output] = graph.size();
  return last;
}

}  // namespace

Tensor evaluate(const Node& node, std::span<const Tensor> operands, Bindings symbols) {
  if (node.is_view()) return evaluate_view(node, operands[0], symbols);
  const Call call{operands, node.type.dtype, detail::evaluate(node.type.shape, symbols), symbols,
                  node.origin};
  require_countable(call.shape);
  require_bounded_sums(node, [&](size_t i) { return operands[i].shape(); }, symbols);
  if (is_composite(node.op)) return evaluate_composite(node.op, call);
  return std::visit(
      [&](const auto& op) -> Tensor {
        if constexpr (requires { compute(op, call); }) {
          return compute(op, call);
        } else {
          throw Error(cat("The operator ", op_name(node.op), " cannot be evaluated by itself."));
        }
      },
      node.op);
}

std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs, Bindings symbols,
                        const std::function<void(ValueId)>& finished) {
  if (inputs.size() != graph.inputs().size()) {
    throw InputError(
        cat("The graph takes ", graph.inputs().size(), " inputs, but got ", inputs.size(), '.'));
  }
  std::vector<Tensor> values(graph.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]] = inputs[i];
  const std::vector<ValueId> last = last_uses(graph);
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.is<op::Input>()) {
      std::vector<Tensor> operands;
      for (const ValueId operand : node.inputs) operands.push_back(values[operand]);
      values[id] = evaluate(node, operands, symbols);
    }
    for (const ValueId operand : node.inputs) {
      if (last[operand] == id) values[operand] = {};
    }
    if (last[id] == id) values[id] = {};
    if (finished) finished(id);
  }
  std::vector<Tensor> outputs;
  for (const ValueId output : graph.outputs()) outputs.push_back(values[output]);
  return outputs;
}

void refuse_index(int64_t index, int64_t size, const OriginPtr& origin) {
  throw InputError(cat("Index ", index, " is out of range for a dimension of size ", size,
                       located(origin), '.'));
}

void refuse_division_by_zero(const OriginPtr& origin) {
  throw InputError(cat("An integer was divided by zero", located(origin), '.'));
}

}  // namespace fusee::detail::eval
