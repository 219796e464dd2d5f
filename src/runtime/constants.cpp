#include "runtime/constants.h"

#include "eval/eval.h"
#include "ir/text_form.h"
#include "passes/dependence.h"
#include "passes/passes.h"

namespace fusee::detail {
namespace {

// Passes fold small constants anew for each graph, so those are known by their contents.
std::string constant_key(const Node& node, SharedConstants& shared) {
  const auto* held = node.as<op::Constant>();
  if (held == nullptr) return op_key(node.op);
  if (held->value.numel() > largest_folded_constant) {
    shared.identified.push_back(held->value);
    return op_key(node.op);
  }
  const Tensor dense = held->value.dense();
  return cat(node.type, std::string_view(dense.data<char>(), dense.bytes()));
}

}  // namespace

Constants::Constants(const Graph& graph, SharedConstants& shared)
    : graph_(graph), shared_(shared), identities_(graph.size(), -1) {
  const std::vector<bool> constant = constant_values(graph);
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!constant[value]) continue;
    std::string key = constant_key(graph[value], shared);
    for (ValueId operand : graph[value].inputs) key += cat(' ', identities_[operand]);
    const auto next = static_cast<int>(shared.identities.size());
    identities_[value] = shared.identities.emplace(std::move(key), next).first->second;
  }
}

Tensor Constants::evaluate(ValueId value) const {
  const std::vector<ValueId> needed = ancestors(graph_, value);
  std::unordered_map<ValueId, int> reads_left;
  for (ValueId next : needed) {
    for (ValueId operand : graph_[next].inputs) ++reads_left[operand];
  }
  std::unordered_map<ValueId, Tensor> values;
  for (ValueId next : needed) {
    std::vector<Tensor> operands;
    for (ValueId operand : graph_[next].inputs) {
      operands.push_back(values.at(operand));
      if (--reads_left[operand] == 0) values.erase(operand);
    }
    values[next] = eval::evaluate(graph_[next], operands, {});
  }
  return values.at(value);
}

}  // namespace fusee::detail
