#pragma once

// A model's nested inputs and outputs by their paths, such as "obs.arm.angle" or "hidden.0".

#include <map>
#include <string_view>

#include "fusee/model.h"

namespace fusee {

/// Tensors by their paths, which are the names of a model's ports.
using TensorTree = std::map<std::string, Tensor, std::less<>>;

/// The place of a path among `model.inputs()` or `model.outputs()`. Throws `InputError` if it has
/// none.
size_t position_of(std::span<const Port> ports, std::string_view path);

/// The tensors below a path, by the rest of their paths. Throws `InputError` if there are none.
TensorTree subtree(const TensorTree& tree, std::string_view path);

/// As `Model::run`. Throws `InputError` with the first path that is missing or unknown.
TensorTree run_by_path(const Model& model, const TensorTree& inputs);

}  // namespace fusee
