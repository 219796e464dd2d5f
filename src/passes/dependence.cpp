#include "passes/dependence.h"

#include <set>

namespace fusee::detail {

bool ignores_the_call(const Node& node) {
  if (node.is<op::Input>() || is_control(node.op)) return false;
  bool fixed = true;
  Op op = node.op;
  const auto look = [&]<class T>(std::string_view, const T& attribute) {
    if constexpr (std::is_same_v<T, Size>) fixed = fixed && attribute.is_constant();
    if constexpr (std::is_same_v<T, Shape>) fixed = fixed && is_static(attribute);
  };
  std::visit([&](auto& which) { which.fields(look); }, op);
  return fixed;
}

std::vector<bool> constant_values(const Graph& graph) {
  std::vector<bool> constant;
  extend_constant_values(graph, constant);
  return constant;
}

void extend_constant_values(const Graph& graph, std::vector<bool>& constant) {
  const auto is_constant = [&](ValueId value) -> bool { return constant[value]; };
  for (auto value = static_cast<ValueId>(constant.size()); value < graph.size(); ++value) {
    const Node& node = graph[value];
    constant.push_back(std::ranges::all_of(node.inputs, is_constant) && ignores_the_call(node));
  }
}

std::vector<ValueId> ancestors(const Graph& graph, ValueId value) {
  // Operands come before their readers, so a walk down from the value meets each in turn.
  std::set<ValueId, std::greater<>> found = {value};
  for (ValueId next : found) found.insert(graph[next].inputs.begin(), graph[next].inputs.end());
  return {found.rbegin(), found.rend()};
}

}  // namespace fusee::detail
