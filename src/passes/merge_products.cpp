#include <map>

#include "passes/passes.h"
#include "passes/quantisation.h"
#include "passes/quantised_weights.h"
#include "passes/rewriter.h"

namespace fusee::detail {
namespace {

// A product with a constant weight, and the addition of its bias if it has one.
struct Sibling {
  ValueId product;
  ValueId result;
};

// What products must share to be merged: their first operand, accuracy and weight format.
using Family = std::tuple<ValueId, Accuracy, std::string>;

Family family_of(const Graph& graph, const Node& product) {
  const std::optional<ValueId> weight = quantised_weight(graph, product);
  return {product.inputs[0], product.as<op::Matmul>()->accuracy,
          weight ? weight_format(graph, *weight) : ""};
}

// The products of each family. One that elementwise nodes follow is left out: it keeps them as its
// epilogue, which saves more than merging would.
std::map<Family, std::vector<Sibling>> find_siblings(const Graph& graph) {
  const auto readers = graph.readers();
  const std::vector<bool> constant = constant_values(graph);
  std::map<Family, std::vector<Sibling>> siblings;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (!node.is<op::Matmul>() || constant[value] || !constant[node.inputs[1]] ||
        graph[node.inputs[1]].type.rank() != 2) {
      continue;
    }
    Sibling sibling{value, value};
    if (const ValueId next = readers[value].size() == 1 ? readers[value][0] : -1;
        next >= 0 && graph[next].is(Fn::add) && constant[graph[next].inputs[1]] &&
        graph[graph[next].inputs[1]].type.shape == Shape{node.type.shape.back()}) {
      sibling.result = next;
    }
    const auto ends_it = [&](ValueId reader) {
      return reader < 0 || !acts_on_elements(graph[reader]);
    };
    if (std::ranges::all_of(readers[sibling.result], ends_it)) {
      siblings[family_of(graph, node)].push_back(sibling);
    }
  }
  std::erase_if(siblings, [](const auto& entry) { return entry.second.size() < 2; });
  return siblings;
}

// A constant of `graph`, built again in `target`. Later siblings' weights are not there yet.
Value copy_constant(const Graph& graph, ValueId value, Graph& target) {
  std::map<ValueId, ValueId> copies;
  for (ValueId needed : ancestors(graph, value)) {
    std::vector<ValueId> operands;
    for (ValueId operand : graph[needed].inputs) operands.push_back(copies.at(operand));
    copies[needed] = target.add(graph[needed].op, std::move(operands));
  }
  return {&target, copies.at(value)};
}

Value merged_product(const Graph& graph, Value x, const std::vector<Sibling>& siblings) {
  std::vector<Value> weights;
  std::vector<Value> biases;
  bool biased = false, quantised = false;
  for (const auto& [product, result] : siblings) {
    // Joined by rows, as PyTorch stores them, so that the copy is sequential.
    const std::optional<ValueId> rows = quantised_weight(graph, graph[product]);
    const Value weight = copy_constant(graph, rows.value_or(graph[product].inputs[1]), *x.graph);
    weights.push_back(rows ? weight : swap_axes(weight, 0, 1));
    quantised = rows.has_value();
    biases.push_back(result == product ? broadcast(scalar_like(x, -0.0), {weights.back().size(0)})
                                       : copy_constant(graph, graph[result].inputs[1], *x.graph));
    biased = biased || result != product;
  }
  const Value joined = quantised ? join_channels(weights) : concat(weights, 0);
  const Value product = emit(graph[siblings[0].product].op, {x, swap_axes(joined, 0, 1)});
  return biased ? product + concat(biases, 0) : product;
}

}  // namespace

Graph merge_products(const Graph& graph) {
  const auto siblings = find_siblings(graph);
  std::map<ValueId, Value> parts;  // By the result that each replaces.
  const auto rule = [&](Rewriter& out, const Node& node,
                        std::span<const Value> operands) -> std::optional<Value> {
    const auto family =
        node.is<op::Matmul>() ? siblings.find(family_of(graph, node)) : siblings.end();
    if (family != siblings.end() && family->second.front().product == out.current()) {
      const Value all = merged_product(graph, operands[0], family->second);
      Size start = 0;
      for (const Sibling& sibling : family->second) {
        const Size& width = graph[sibling.product].type.shape.back();
        parts.emplace(sibling.result, slice(all, all.rank() - 1, start, width));
        start = start + width;
      }
    }
    const auto part = parts.find(out.current());
    return part == parts.end() ? std::nullopt : std::optional(part->second);
  };
  return Rewriter::run(graph, rule);
}

}  // namespace fusee::detail
