#include <cmath>

#include "eval/eval.h"
#include "ir/text_form.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

bool is_small(const Shape& shape) {
  return is_static(shape) && evaluate(shape, {}).product() <= largest_folded_constant;
}

// The operand that a function returns unchanged, sign of zero included, if there is one.
std::optional<Value> unchanged_operand(Fn fn, std::span<const Value> operands) {
  if (fn == Fn::select) {
    const std::optional<double> condition = scalar_of(operands[0]);
    if (!condition) return std::nullopt;
    return operands[*condition != 0 ? 1 : 2];
  }
  if (operands.size() != 2) return std::nullopt;
  const DType dtype = operands[0].dtype();
  for (size_t side : {1, 0}) {
    const std::optional<double> number = scalar_of(operands[side]);
    if (number == 1 && (fn == Fn::mul || (fn == Fn::div && side == 1) ||
                        (fn == Fn::bit_and && dtype == boolean))) {
      return operands[1 - side];
    }
    if (number == 0 && (fn == Fn::add || fn == Fn::bit_or) && !is_floating(dtype)) {
      return operands[1 - side];
    }
    if (number == 0 && !std::signbit(*number) && fn == Fn::sub && side == 1) return operands[0];
  }
  return std::nullopt;
}

class Simplifier {
 public:
  // The simplest form of an operator on operands that are in theirs.
  Value build(Graph& graph, const Op& op, std::vector<Value> operands, const Shape& shape) {
    const Node node{op};
    if (node.is_view()) {
      if (const std::optional<Value> merged = merge_view(node, operands[0], shape)) return *merged;
    } else if (node.is_elementwise()) {
      return elementwise(op, std::move(operands), shape);
    } else if (node.is<op::Concat>()) {
      const int axis = node.as<op::Concat>()->axis;
      const Value first = operands[0];
      std::erase_if(operands, [&](Value part) { return part.size(axis) == 0; });
      if (operands.size() < 2) return operands.empty() ? first : operands[0];
    }
    return add(graph, op, operands);
  }

 private:
  std::optional<Value> merge_view(const Node& view, Value x, const Shape& shape) {
    const bool same_kind = x.node().op.index() == view.op.index();
    if (view.is<op::Reshape>() || view.is<op::Broadcast>()) {
      if (same_kind) x = x.operand(0);
      return x.shape() == shape ? x : add(*x.graph, view.op, {x});
    }
    if (!view.is<op::Transpose>()) return std::nullopt;
    Axes order = view.as<op::Transpose>()->order;
    if (same_kind) {
      for (int& axis : order) axis = x.node().as<op::Transpose>()->order[axis];
      x = x.operand(0);
    }
    return std::ranges::is_sorted(order) ? x : add(*x.graph, op::Transpose{order}, {x});
  }

  // Broadcasts after the arithmetic rather than before it.
  Value elementwise(const Op& op, std::vector<Value> operands, const Shape& shape) {
    // An empty result asks for no arithmetic, which may be slow or divide by zero.
    if (std::ranges::find(shape, Size(0)) != shape.end()) {
      return add(*operands[0].graph, op, operands);
    }
    for (Value& operand : operands) {
      // Two sizes that may each be 1 would broadcast to an expression that matches nothing else.
      if (operand.node().is<op::Broadcast>() && stretches_only_ones(operand)) {
        operand = operand.operand(0);
      }
    }
    Graph& graph = *operands[0].graph;
    std::optional<Value> result;
    if (const auto* function = std::get_if<op::Elementwise>(&op)) {
      result = unchanged_operand(function->fn, operands);
    }
    if (!result) result = add(graph, op, operands);
    return build(graph, op::Broadcast{shape}, {*result}, shape);
  }

  static bool stretches_only_ones(Value broadcast) {
    const Value x = broadcast.operand(0);
    for (int back = 1; back <= x.rank(); ++back) {
      if (x.size(-back) != 1 && x.size(-back) != broadcast.size(-back)) return false;
    }
    return true;
  }

  Value add(Graph& graph, const Op& op, const std::vector<Value>& operands) {
    std::vector<ValueId> ids;
    for (Value operand : operands) ids.push_back(operand.id);
    const std::string key = cat(op_key(op), '(', join(ids));
    if (const auto found = seen_.find(key); found != seen_.end() && graph[found->second].in_scope) {
      return {&graph, found->second};
    }
    Value result{&graph, graph.add(op, std::move(ids))};
    if (std::optional<Tensor> folded = fold(result)) {
      result = add(graph, op::Constant{std::move(*folded)}, {});
    }
    seen_[key] = result.id;
    return result;
  }

  static std::optional<Tensor> fold(Value value) {
    const Node& node = value.node();
    if (node.is<op::Constant>() || node.is<op::Broadcast>()) return std::nullopt;
    // Integer kernels take weights of any size. What they leave is expanded, and folded then.
    if (node.is<op::Dequantise>() && value.operand(0).dtype() == i8 && value.rank() > 1) {
      return std::nullopt;
    }
    std::vector<Tensor> operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Node& operand = value.operand(i).node();
      if (!operand.is<op::Constant>() || !is_small(operand.type.shape)) return std::nullopt;
      operands.push_back(operand.as<op::Constant>()->value);
    }
    if (!is_small(node.type.shape) || !ignores_the_call(node)) return std::nullopt;
    return eval::evaluate(node, operands, {});
  }

  std::unordered_map<std::string, ValueId> seen_;
};

}  // namespace

Graph simplify(const Graph& graph) {
  Simplifier simplifier;
  return Rewriter::run(
      graph, [&](Rewriter& out, const Node& node, std::span<const Value> operands) {
        return simplifier.build(out.graph(), node.op, {operands.begin(), operands.end()},
                                node.type.shape);
      });
}

}  // namespace fusee::detail
