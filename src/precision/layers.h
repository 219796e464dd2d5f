#pragma once

// A program's weights as layers, each of which can be given a precision of its own.

#include <map>
#include <set>

#include "precision/precision.h"
#include "runtime/constants.h"

namespace fusee::detail {

// A node's weight, with the transposes and the widening that it is read through taken off.
struct Weight {
  ValueId value;
  bool transposed = false;  // Whether its rows run along its second axis.
};

// For a product, a convolution or a lookup in a table, if its weight is large and not quantised.
std::optional<Weight> weight_of(const Graph& graph, const Constants& constants, const Node& node);

// The same for one weight in all of a program's graphs.
const void* identity(Constants& constants, const Weight& weight);

// The first convolutions, which are never given integers.
std::vector<ValueId> leading_convolutions(const Graph& graph, const Constants& constants);

// A file that was saved with int16 layers holds their float32 weights, so they can be exact again.
Program without_int16(Program program);

// The nodes that use one weight in one way. A table that is tied to a product is two layers.
struct Layer {
  struct Use {
    size_t method;
    size_t variant;
    ValueId value;
  };

  std::string name;
  std::vector<Use> uses;
  bool is_table = false;
  bool is_float32 = false;
  bool takes_int8 = false;
  bool takes_int4 = false;

  // The precision that it gets when the whole program is asked for one.
  Precision nearest(Precision asked) const;
};

// A precision for each layer.
using Choices = std::vector<Precision>;

class Layers {
 public:
  // `threads` is 0 for the default.
  Layers(Program program, int threads);

  const Program& program() const { return program_; }
  const Graph& graph_of(const Layer::Use& use) const;

  size_t size() const { return layers_.size(); }
  const Layer& operator[](size_t layer) const { return layers_[layer]; }

  Choices nearest(Precision asked) const;

  // A layer whose weight would not be finite stays as it is. A weight is quantised only once,
  // however often it is asked for.
  Program rewrite(const Choices& choices);

  // The program as it is, but each use that `is_probed` is also computed as chosen. Its variant
  // then gives two more float32 results, before all others and in the graph's order: the sum of the
  // squares of the differences, and that of the exact elements.
  Program probe(const Choices& choices);

  // Values within a branch or a loop cannot be results.
  bool is_probed(const Layer::Use& use) const { return graph_of(use)[use.value].in_scope; }

 private:
  void find_layers(size_t method, size_t variant,
                   std::map<std::pair<const void*, size_t>, size_t>& numbers,
                   const std::set<const void*>& last, const std::set<const void*>& leading);
  Program rewrite(const Choices& choices, bool probes);

  Program program_;
  int threads_;
  SharedConstants shared_;
  std::vector<Layer> layers_;
  std::map<std::tuple<size_t, size_t, ValueId>, size_t> layer_of_;  // By use.
};

}  // namespace fusee::detail
