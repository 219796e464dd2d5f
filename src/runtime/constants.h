#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "ir/graph.h"

namespace fusee::detail {

// What the graphs of one program share while they are compiled, so that a weight is packed once.
struct SharedConstants {
  std::unordered_map<std::string, int> identities;
  std::vector<Tensor> identified;  // Keeps the addresses in `identities` from being used again.
  std::map<std::pair<int, std::string>, std::shared_ptr<const void>> derived;
};

// The values of a graph that depend on no input and no symbol.
//
// Passes leave arithmetic on large weights in the graph. It is done here, one weight at a time,
// when a step asks, so that only the packed form stays in memory.
class Constants {
 public:
  Constants(const Graph& graph, SharedConstants& shared);

  bool known(ValueId value) const { return identities_[value] >= 0; }

  // A known value, with any strides. It is computed again at each request.
  Tensor evaluate(ValueId value) const;

  // `make(evaluate(value))`, or the result of an earlier request for an equal value in the same
  // form. `form` must name everything else that `make` depends on. A `make` that takes nothing
  // finds its own way to the value.
  template <class T, class Make>
  std::shared_ptr<const T> derive(ValueId value, std::string form, Make make) {
    std::shared_ptr<const void>& slot = shared_.derived[{identities_[value], std::move(form)}];
    if constexpr (std::invocable<Make>) {
      if (!slot) slot = std::make_shared<const T>(make());
    } else {
      if (!slot) slot = std::make_shared<const T>(make(evaluate(value)));
    }
    return std::static_pointer_cast<const T>(slot);
  }

 private:
  const Graph& graph_;
  SharedConstants& shared_;
  std::vector<int> identities_;  // Equal for equal values, across graphs; -1 if not known.
};

}  // namespace fusee::detail
