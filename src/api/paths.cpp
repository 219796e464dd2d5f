#include "fusee/paths.h"

#include "core/text.h"
#include "fusee/error.h"

namespace fusee {

using detail::cat;
using detail::quote;

size_t position_of(std::span<const Port> ports, std::string_view path) {
  const auto found = std::ranges::find(ports, path, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> known;
  for (const Port& port : ports) known.push_back(quote(port.name));
  throw InputError(cat("The model has no ", quote(path), ", only ", detail::join(known), '.'));
}

TensorTree subtree(const TensorTree& tree, std::string_view path) {
  const std::string prefix = cat(path, '.');
  TensorTree below;
  for (auto at = tree.lower_bound(prefix); at != tree.end() && at->first.starts_with(prefix);
       ++at) {
    below.emplace(at->first.substr(prefix.size()), at->second);
  }
  if (below.empty()) throw InputError(cat("There is no tensor below ", quote(path), '.'));
  return below;
}

TensorTree run_by_path(const Model& model, const TensorTree& inputs) {
  if (inputs.size() > model.inputs().size()) {
    for (const auto& [path, tensor] : inputs) position_of(model.inputs(), path);
  }
  std::vector<Tensor> flat;
  for (const Port& port : model.inputs()) {
    const auto found = inputs.find(port.name);
    if (found == inputs.end())
      throw InputError(cat("The input ", quote(port.name), " is missing."));
    flat.push_back(found->second);
  }
  // Made first, as nothing may fail once the call has changed the state.
  TensorTree outputs;
  for (const Port& port : model.outputs()) outputs.try_emplace(port.name);
  flat = model.run(flat);
  for (size_t i = flat.size(); i-- > 0;) outputs.at(model.outputs()[i].name) = flat[i];
  return outputs;
}

}  // namespace fusee
