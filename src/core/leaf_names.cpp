#include "core/leaf_names.h"

#include <set>

#include "core/text.h"

namespace fusee::detail {
namespace {

void name_nodes(const TreeSpec& tree, const std::string& path, bool leaves_alone,
                std::vector<std::string>& names) {
  if (!leaves_alone || is_leaf(&tree)) names.push_back(path);
  for (size_t i = 0; i < tree.children.size(); ++i) {
    const std::string key = tree.keys.empty() ? cat(i) : tree.keys[i];
    name_nodes(tree.children[i], cat(path, '.', key), leaves_alone, names);
  }
}

void name_leaves(const TreeSpec& tree, const std::string& path, std::vector<std::string>& names) {
  name_nodes(tree, path, true, names);
}

// The keys 0 and "0" give one name, as do "a.b" and "a" with "b" inside.
std::vector<std::string> distinct(std::vector<std::string> names) {
  std::set<std::string> taken;
  for (std::string& name : names) {
    while (!taken.insert(name).second) name += '_';
  }
  return names;
}

}  // namespace

std::vector<std::string> leaf_names(const Parameter& parameter) {
  std::vector<std::string> names;
  name_leaves(parameter.tree, parameter.name, names);
  return distinct(std::move(names));
}

std::vector<std::string> result_names(const Signature& signature) {
  const TreeSpec& results = signature.results;
  std::vector<std::string> names;
  if (results.keys.empty()) name_leaves(results, "output", names);
  for (size_t i = 0; i < results.keys.size(); ++i) {
    name_leaves(results.children[i], results.keys[i], names);
  }
  std::vector<std::string> arguments;
  for (const Parameter& parameter : signature.parameters) {
    name_nodes(parameter.tree, parameter.name, false, arguments);
  }
  for (const TreeSpec& update : signature.updates) {
    name_leaves(update, arguments.at(update.same_as), names);
  }
  return distinct(std::move(names));
}

}  // namespace fusee::detail
