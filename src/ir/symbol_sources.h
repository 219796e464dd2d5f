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

// One for each symbol. Throws `Error` if a symbol that can take several values has none.
std::vector<SymbolSource> symbol_sources(const Graph& graph);

// A size or a condition in terms of the arguments, such as `x.shape[1] % 2 == 0`.
std::string in_users_terms(const Graph& graph, const Size& size);

}  // namespace fusee::detail
