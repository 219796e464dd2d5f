#include "core/tree_spec.h"

namespace fusee::detail {
namespace {

void collect(const TreeSpec& tree, std::vector<const TreeSpec*>& nodes) {
  nodes.push_back(&tree);
  for (const TreeSpec& child : tree.children) collect(child, nodes);
}

}  // namespace

std::vector<const TreeSpec*> nodes_of(const TreeSpec& tree) {
  std::vector<const TreeSpec*> nodes;
  collect(tree, nodes);
  return nodes;
}

std::vector<const TreeSpec*> argument_nodes(const Signature& signature) {
  std::vector<const TreeSpec*> nodes;
  for (const Parameter& parameter : signature.parameters) collect(parameter.tree, nodes);
  return nodes;
}

}  // namespace fusee::detail
