#include "plan/operands.h"

#include "plan/tuning.h"

namespace fusee::detail::cuda {
namespace {

using Access = Operand::Access;

Operand dense(const Graph& graph, ValueId value) {
  return {value, Access::strided, dense_layout(graph, value)};
}

// In place if its matrices lie by rows or by columns, or else as a copy.
Operand matrices(const Graph& graph, const std::vector<bool>& constant, ValueId value) {
  const std::optional<Layout> layout = constant[value] ? std::nullopt : layout_of(graph, value);
  if (!layout) return dense(graph, value);
  const Shape& shape = graph[value].type.shape;
  const size_t last = shape.size() - 1;
  const auto lies_along = [&](size_t axis, size_t other) {
    return (shape[axis] == 1 || layout->strides[axis] == 1) &&
           (shape[other] == 1 || layout->strides[other] != 0);
  };
  if (!lies_along(last, last - 1) && !lies_along(last - 1, last)) return dense(graph, value);
  return {value, Access::strided, *layout};
}

Operand aligned_rows(const Graph& graph, const std::vector<bool>& constant, ValueId value) {
  const Operand operand = matrices(graph, constant, value);
  return has_aligned_rows(graph, value, operand.layout) ? operand : dense(graph, value);
}

std::vector<Operand> attention_operands(const Graph& graph, const std::vector<bool>& constant,
                                        const Node& node) {
  std::vector<Operand> operands;
  const Shape& shape = node.type.shape;
  // Every block of queries reads all the keys, but where those are few a launch costs more.
  const bool is_small = is_static(shape) && least(shape[0] * shape[1]) <= tuned("inline_keys", 128);
  for (const ValueId value : node.inputs) {
    if (suits_cudnn(graph, node)) {
      operands.push_back(aligned_rows(graph, constant, value));
    } else {
      const bool once = operands.empty() || (is_small && operands.size() < 3);
      operands.push_back({value, once ? Access::once : Access::repeated});
    }
  }
  return operands;
}

}  // namespace

bool is_anchor(const Node& node) {
  return node.is<op::Matmul>() || node.is<op::Conv>() || node.is<op::Pool>() ||
         node.is<op::Reduce>() || node.is<op::Softmax>() || node.is<op::Norm>() ||
         node.is<op::Attention>();
}

std::vector<Operand> operands_of(const Graph& graph, const std::vector<bool>& constant,
                                 ValueId anchor) {
  const Node& node = graph[anchor];
  const auto inside = [&](size_t position) { return graph[node.inputs[position]].inputs[0]; };
  if (node.is<op::Matmul>()) {
    return {matrices(graph, constant, inside(0)), matrices(graph, constant, inside(1))};
  }
  if (node.is<op::Conv>()) {
    if (has_channel_filters(graph, node)) return {{node.inputs[0]}, dense(graph, inside(1))};
    return {dense(graph, node.inputs[0]), dense(graph, inside(1))};
  }
  if (node.is<op::Attention>()) return attention_operands(graph, constant, node);
  std::vector<Operand> operands;
  for (const ValueId value : node.inputs) operands.push_back({value});
  if (!node.is<op::Pool>()) operands[0].access = Access::once;
  return operands;
}

bool has_channel_filters(const Graph& graph, const Node& conv) {
  return conv.as<op::Conv>()->groups > 1 && graph[conv.inputs[1]].type.shape[1] == 1;
}

bool has_aligned_rows(const Graph& graph, ValueId value, const Layout& layout) {
  const Type& type = graph[value].type;
  const auto is_aligned = [&](const Size& size) {
    return divisor(size) * element_size(type.dtype) >= 16;
  };
  for (int axis = 0; axis + 1 < type.rank(); ++axis) {
    if (type.shape[axis] != 1 && !is_aligned(layout.strides[axis])) return false;
  }
  return layout.strides.back() == 1 && is_aligned(type.shape.back()) && is_aligned(layout.offset);
}

bool suits_cudnn(const Graph& graph, const Node& attention) {
  const Shape& queries = graph[attention.inputs[0]].type.shape;
  const Shape& keys = graph[attention.inputs[1]].type.shape;
  if (attention.as<op::Attention>()->causal) return false;
  // It compiles a kernel for each set of sizes, which pays once that saves some 10 us in each call.
  if (attention.inputs.size() > 3 || !is_static(queries) || !is_static(keys)) return false;
  return least(product(queries)) * least(keys[1]) >= tuned("cudnn_attention", 400) * 1000000;
}

bool are_twins(const Graph& graph, const std::vector<bool>& constant, ValueId one, ValueId other) {
  const auto is_linear = [&](const Node& node) {
    return node.is<op::Matmul>() && is_half(node.type.dtype) && constant[node.inputs[1]] &&
           graph[node.inputs[1]].type.rank() == 2 && divisor(node.type.shape.back()) >= 8;
  };
  const Node &a = graph[one], &b = graph[other];
  return is_linear(a) && is_linear(b) && a.type == b.type &&
         graph[a.inputs[0]].inputs[0] == graph[b.inputs[0]].inputs[0];
}

}  // namespace fusee::detail::cuda
