#include "passes/fusion.h"

#include <set>

namespace fusee::detail {
namespace {

// Bounds the registers of an elementwise program, and with them its share of the L1 cache.
constexpr size_t largest_group = 48;

}  // namespace

// Groups grow backward from their results. A node joins one only if all its readers are in it, so
// nothing is computed twice and no two groups can depend on each other.
std::vector<Group> form_groups(const Graph& graph, const std::vector<bool>& computed,
                               const FusionRules& rules) {
  const auto readers = graph.readers();
  std::vector<Group> groups;
  std::vector<ValueId> anchors;
  std::vector<int> open_group(graph.size(), -1);  // Of each node that can take its operands in.

  const auto readers_group = [&](ValueId value) {
    int group = -1;
    for (ValueId reader : readers[value]) {
      if (reader < 0 || open_group[reader] < 0 || (group >= 0 && group != open_group[reader])) {
        return -1;
      }
      group = open_group[reader];
    }
    const bool fits =
        group >= 0 && graph[groups[group].nodes[0]].type.shape == graph[value].type.shape;
    return fits ? group : -1;
  };

  // Whether a node could be the epilogue of an anchor that it alone reads, such as a bias.
  const auto follows_anchor = [&](const Node& node) {
    return std::ranges::any_of(node.inputs, [&](ValueId operand) {
      return computed[operand] && readers[operand].size() == 1 &&
             !graph[operand].is_elementwise() && rules.anchors(operand);
    });
  };

  for (ValueId value = graph.size(); value-- > 0;) {
    if (!computed[value]) continue;
    const Node& node = graph[value];
    const bool fuses = node.is_elementwise() && rules.fuses(value);
    int group = readers_group(value);
    if (fuses && group >= 0 && anchors[group] >= 0 && follows_anchor(node)) group = -1;
    if (!fuses && group >= 0 && anchors[group] < 0 && rules.anchors(value) &&
        graph[groups[group].nodes[0]].type.dtype == node.type.dtype) {
      anchors[group] = value;
      continue;
    }
    if (!fuses || group < 0 || groups[group].nodes.size() == largest_group) {
      group = static_cast<int>(groups.size());
      groups.emplace_back();
      anchors.push_back(-1);
    }
    groups[group].nodes.push_back(value);
    if (fuses) open_group[value] = group;
  }

  for (size_t group = 0; group < groups.size(); ++group) {
    if (anchors[group] >= 0) groups[group].nodes.push_back(anchors[group]);
    std::ranges::reverse(groups[group].nodes);
  }
  std::ranges::reverse(groups);
  return groups;
}

std::vector<ValueId> outside_operands(const Graph& graph, std::span<const ValueId> nodes) {
  std::set<ValueId> seen(nodes.begin(), nodes.end());
  std::vector<ValueId> operands;
  for (ValueId value : nodes) {
    for (ValueId operand : graph[value].inputs) {
      if (seen.insert(operand).second) operands.push_back(operand);
    }
  }
  return operands;
}

}  // namespace fusee::detail
