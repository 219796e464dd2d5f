#pragma once

#include "ir/graph.h"

namespace fusee::detail {

// Where a call gets a symbol's value: `(size - offset) / factor` of an input's size, or with no
// axis, the input's one element.
struct SymbolSource {
  int input = -1;
  int axis = -1;
  int64_t factor = 1;
  int64_t offset = 0;
};

// One for each symbol. Throws `Error` if a symbol that can take several values has none,
// unless it is from data.
std::vector<SymbolSource> symbol_sources(const Graph& graph);

// For each node, the axes of a `receive` that give a symbol its value. Throws `Error` unless every
// symbol is declared, and each one from data gets one value and is used only in its scope.
std::vector<Axes> binding_axes(const Graph& graph);

// A size or a condition in terms of the arguments, such as `x.shape[1] % 2 == 0`.
std::string in_users_terms(const Graph& graph, const Size& size);

}  // namespace fusee::detail
