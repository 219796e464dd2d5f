#include <unordered_set>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

// The epsilon, if `root` is sqrt(mean(x * x) + epsilon) over the last axis of x.
std::optional<double> root_mean_square_epsilon(Value root, Value x) {
  if (!root.node().is(Fn::sqrt) || !root.operand(0).node().is(Fn::add)) return std::nullopt;
  const Value shifted = root.operand(0);
  const Value mean = shifted.operand(0);
  if (x.rank() == 0 || !mean.node().is(Fn::div)) return std::nullopt;
  const std::optional<int64_t> channels = x.size(-1).constant();
  if (!channels || scalar_of(mean.operand(1)) != static_cast<double>(*channels))
    return std::nullopt;
  const auto* sum = mean.operand(0).node().as<op::Reduce>();
  if (sum == nullptr || sum->kind != Reduction::sum || sum->axes != Axes{x.rank() - 1}) {
    return std::nullopt;
  }
  const Node& square = mean.operand(0).operand(0).node();
  if (!square.is(Fn::mul) || square.inputs != std::vector{x.id, x.id}) return std::nullopt;
  return scalar_of(shifted.operand(1));
}

// The epsilon, if the node is x / root or x * (1 / root).
std::optional<double> normalising_epsilon(const Node& node, Value x, Value other) {
  if (node.is(Fn::div)) return root_mean_square_epsilon(other, x);
  if (!other.node().is(Fn::div) || scalar_of(other.operand(0)) != 1) return std::nullopt;
  return root_mean_square_epsilon(other.operand(1), x);
}

}  // namespace

Graph recognise_norms(const Graph& graph) {
  std::unordered_set<ValueId> unweighted;
  const auto rule = [&](Rewriter& out, const Node& node,
                        std::span<const Value> operands) -> std::optional<Value> {
    if (!(node.is(Fn::mul) || node.is(Fn::div)) || !is_floating(node.type.dtype))
      return std::nullopt;
    for (size_t side = 0; side < (node.is(Fn::mul) ? 2 : 1); ++side) {
      const Value x = operands[side];
      const Value other = operands[1 - side];
      if (x.shape() != node.type.shape) continue;
      if (const std::optional<double> epsilon = normalising_epsilon(node, x, other)) {
        const auto filled = [&](double value) {
          return broadcast(scalar_like(x, value), {x.size(-1)});
        };
        // Adding -0 changes nothing, not even the sign of a zero.
        const Value norm = emit(op::Norm{*epsilon, false}, {x, filled(1), filled(-0.0)});
        unweighted.insert(norm.id);
        return norm;
      }
      if (node.is(Fn::mul) && unweighted.contains(x.id) && out.sole_reader(side) && is_row(other) &&
          other.numel() == x.size(-1)) {
        const Value weight = reshape(other, {x.size(-1)});
        return emit(x.node().op, {x.operand(0), weight, x.operand(2)});
      }
    }
    return std::nullopt;
  };
  return Rewriter::run(graph, rule);
}

}  // namespace fusee::detail
