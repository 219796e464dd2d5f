#include "ir/builder.h"

#include <algorithm>
#include <numeric>

#include "core/element.h"
#include "fusee/error.h"

namespace fusee::detail {

Value emit(Op op, std::span<const Value> operands) {
  if (operands.empty()) throw Error(cat(op_name(op), " needs an operand"));
  Graph* graph = operands[0].graph;
  std::vector<ValueId> ids;
  for (Value operand : operands) {
    if (operand.graph != graph) throw Error(cat(op_name(op), " mixes values of two graphs"));
    ids.push_back(operand.id);
  }
  return {graph, graph->add(std::move(op), std::move(ids))};
}

Value input(Graph& graph, std::string label, Type type) {
  return {&graph, graph.add(op::Input{std::move(label), std::move(type)})};
}

Value constant(Graph& graph, Tensor value) {
  return {&graph, graph.add(op::Constant{std::move(value)})};
}

Value scalar(Graph& graph, DType dtype, double value) {
  return constant(graph, scalar_tensor(dtype, value));
}

Value size_value(Graph& graph, const Size& size) {
  if (size.is_constant()) return constant(graph, scalar_tensor(i64, size.evaluate({})));
  return {&graph, graph.add(op::SizeValue{size})};
}

Value iota(Graph& graph, const Size& length) { return {&graph, graph.add(op::Iota{length})}; }

Value reshape(Value x, const Shape& shape) {
  return x.node().type.shape == shape ? x : emit(op::Reshape{shape}, {x});
}

Value transpose(Value x, const Axes& order) {
  return order == axis_range(0, x.rank()) ? x : emit(op::Transpose{order}, {x});
}

Value broadcast(Value x, const Shape& shape) {
  return x.node().type.shape == shape ? x : emit(op::Broadcast{shape}, {x});
}

Value slice(Value x, int axis, const Size& start, const Size& length, int64_t step) {
  const bool whole =
      axis >= 0 && axis < x.rank() && start == 0 && step == 1 && length == x.size(axis);
  return whole ? x : emit(op::Slice{axis, start, length, step}, {x});
}

Value concat(std::span<const Value> parts, int axis) {
  return parts.size() == 1 ? parts[0] : emit(op::Concat{axis}, parts);
}

Value convert(Value x, DType dtype) {
  return x.dtype() == dtype ? x : emit(op::Convert{dtype}, {x});
}

Value reduce(Value x, Reduction kind, Axes axes) {
  if (axes.empty() && kind < Reduction::argmax) return x;
  std::ranges::sort(axes);
  return emit(op::Reduce{kind, std::move(axes)}, {x});
}

Value squeeze(Value x, const Axes& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) shape.push_back(x.size(axis));
  }
  return reshape(x, shape);
}

Value unsqueeze(Value x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value with_rank(Value x, int rank) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), std::max(rank - x.rank(), 0), 1);
  return reshape(x, shape);
}

Value move_axis(Value x, int from, int to) {
  Axes order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value swap_axes(Value x, int a, int b) {
  Axes order = axis_range(0, x.rank());
  std::swap(order.at(a), order.at(b));
  return transpose(x, order);
}

Value flatten(Value x, int first, int last) {
  Shape shape = x.shape();
  const Size merged = product(std::span(shape).subspan(first, last + 1 - first));
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + last + 1), merged);
  return reshape(x, shape);
}

Value mean(Value x, const Axes& axes) {
  Size count = 1;
  for (int axis : axes) count = count * x.size(axis);
  return reduce(x, Reduction::sum, axes) / convert(size_value(*x.graph, count), x.dtype());
}

Value positions(Value x, int axis) {
  Shape shape(x.rank(), 1);
  shape.at(axis) = x.size(axis);
  return reshape(iota(*x.graph, x.size(axis)), shape);
}

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes inverse(const Axes& order) {
  Axes undone(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) undone[order[axis]] = axis;
  return undone;
}

}  // namespace fusee::detail
