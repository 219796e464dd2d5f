#pragma once

#include "core/tree_spec.h"
#include "ir/graph.h"

namespace fusee::detail {

// A method's graph for the calls that pass the graph's checks.
//
// The graph's inputs are the method's tensor arguments followed by all of the program's state.
// Its outputs are the method's results followed by one new value for each input in `writes`.
struct Variant {
  Graph graph;
  std::vector<int> writes;
};

// A size of an argument that was meant to vary, and the line of the model that fixed it.
struct FixedSize {
  int input = 0;
  int axis = 0;
  std::string source;
};

struct Method {
  std::string name = "forward";
  Signature signature;
  std::vector<Variant> variants;  // A call takes the first that fits.
  bool dynamic = false;           // Whether the user asked for any size to vary.
  std::vector<FixedSize> fixed_sizes;
};

// A buffer that calls write to.
struct State {
  std::string name;
  Tensor initial;
};

struct Program {
  std::vector<Method> methods;
  std::vector<State> state;
};

}  // namespace fusee::detail
