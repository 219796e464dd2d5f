#include "passes/passes.h"
#include "passes/quantisation.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

// `transpose`, merged with one that the value already ends in.
Value permute(Value x, Axes order) {
  if (const auto* inner = x.node().as<op::Transpose>()) {
    for (int& axis : order) axis = inner->order[axis];
    x = x.operand(0);
  }
  return transpose(x, order);
}

Shape permute(const Shape& shape, const Axes& order) {
  Shape result;
  for (int axis : order) result.push_back(shape[axis]);
  return result;
}

// Whether a value is a product, or its bias. An epilogue has to keep the product's layout.
bool ends_product(Value x) {
  return (x.node().is(Fn::add) ? x.operand(0) : x).node().is<op::Matmul>();
}

// The transpose that decides a node's layout: that of the first operand that varies and is as
// large as the result. The other operands are then read through the inverse, which is free.
std::optional<Axes> leading_order(Rewriter& out, const Node& node,
                                  std::span<const Value> operands) {
  if (!acts_on_elements(node) && !node.is<op::Concat>()) operands = operands.first(1);
  std::optional<Axes> order;
  for (Value operand : operands) {
    if (out.is_constant(operand)) continue;
    if (acts_on_elements(node) && operand.node().type.shape != node.type.shape) continue;
    if (const auto* transposed = operand.node().as<op::Transpose>()) {
      if (!order) order = transposed->order;
    } else if (node.is<op::Concat>() || ends_product(operand)) {
      return std::nullopt;
    }
  }
  return order;
}

// The operator that does to untransposed operands what the node does to transposed ones.
std::optional<Op> before_transpose(const Node& node, const Axes& order) {
  Op op = node.op;
  if (auto* pad = std::get_if<op::Pad>(&op)) {
    *pad = {permute(pad->before, inverse(order)), permute(pad->after, inverse(order))};
  } else if (auto* reduce = std::get_if<op::Reduce>(&op)) {
    for (int& axis : reduce->axes) axis = order[axis];
    std::ranges::sort(reduce->axes);
  } else if (auto* slice = std::get_if<op::Slice>(&op)) {
    slice->axis = order[slice->axis];
  } else if (auto* concat = std::get_if<op::Concat>(&op)) {
    concat->axis = order[concat->axis];
  } else if (auto* softmax = std::get_if<op::Softmax>(&op)) {
    softmax->axis = order[softmax->axis];
  } else if (auto* take = std::get_if<op::Take>(&op)) {
    take->axis = order[take->axis];
  } else if (auto* blend = std::get_if<op::Blend>(&op)) {
    blend->axis = order[blend->axis];
  } else if (!acts_on_elements(node)) {
    return std::nullopt;
  }
  return op;
}

// A reshape of a transpose as a transpose of a reshape, which is how images become sequences and
// back. There is one if the reshape regroups only axes that were neighbours before the transpose.
std::optional<Value> reshape_first(Value transposed, const Shape& shape) {
  const Value x = transposed.operand(0);
  const Axes order = transposed.node().as<op::Transpose>()->order;
  const Shape sizes = x.shape();
  struct Run {
    int first;  // Counting only the axes of x that are not 1.
    int last;
    Size size;
    Axes axes;  // Of the result.
  };
  std::vector<Run> runs;
  for (const int axis : order) {
    if (sizes[axis] == 1) continue;
    const int at = axis - static_cast<int>(std::count(sizes.begin(), sizes.begin() + axis, 1));
    if (runs.empty() || runs.back().last + 1 != at) runs.push_back({at, at, 1, {}});
    runs.back().last = at;
    runs.back().size = runs.back().size * sizes[axis];
  }
  // A transpose that keeps rows whole costs its readers little, wherever it stands.
  if (runs.empty() || &*std::ranges::max_element(runs, {}, &Run::first) == &runs.back()) {
    return std::nullopt;
  }
  const int rank = static_cast<int>(shape.size());
  int next = 0;
  while (next < rank && shape[next] == 1) ++next;
  Axes lying = axis_range(0, next);
  for (Run& run : runs) {
    for (Size covered = 1; covered != run.size; ++next) {
      if (next == rank) return std::nullopt;
      covered = covered * shape[next];
      run.axes.push_back(next);
    }
  }
  while (next < rank) runs.back().axes.push_back(next++);
  std::ranges::sort(runs, {}, &Run::first);
  for (const Run& run : runs) lying.insert(lying.end(), run.axes.begin(), run.axes.end());
  return transpose(reshape(x, permute(shape, lying)), inverse(lying));
}

std::optional<Value> rule(Rewriter& out, const Node& node, std::span<const Value> operands) {
  if (operands.empty()) return std::nullopt;
  if (const auto* transposed = node.as<op::Transpose>()) {
    return permute(operands[0], transposed->order);
  }
  if (node.is<op::Reshape>() && operands[0].node().is<op::Transpose>()) {
    if (out.is_constant(operands[0]) || operands[0].numel() == 0) return std::nullopt;
    return reshape_first(operands[0], node.type.shape);
  }
  if (node.is<op::Take>() && operands[1].rank() != 1) return std::nullopt;
  const std::optional<Axes> order = leading_order(out, node, operands);
  if (!order) return std::nullopt;
  const std::optional<Op> op = before_transpose(node, *order);
  if (!op) return std::nullopt;
  std::vector<Value> moved(operands.begin(), operands.end());
  const size_t laid_out = acts_on_elements(node) || node.is<op::Concat>() ? moved.size() : 1;
  for (Value& operand : std::span(moved).first(laid_out)) {
    if (operand.rank() > 0)
      operand = permute(with_rank(operand, node.type.rank()), inverse(*order));
  }
  return transpose(emit(*op, moved), *order);
}

}  // namespace

Graph sink_transposes(const Graph& graph) { return Rewriter::run(graph, rule); }

}  // namespace fusee::detail
