#include "ir/verifier.h"

#include <set>
#include <utility>

#include "fusee/error.h"
#include "ir/size_limits.h"
#include "ir/symbol_sources.h"

namespace fusee::detail {
namespace {

// Passes and the packing of weights compute with the sizes that are known before any call.
void verify_known_sizes(const Shape& shape) {
  Dims known;
  for (const Size& size : shape) {
    known.push_back(size.constant().value_or(1));
    if (known.back() < 0) throw Error("a size is negative");
  }
  require_countable(known);
}

void verify_variant(const Program& program, const Method& method, const Variant& variant) {
  const Graph& graph = variant.graph;
  verify(graph);
  const Variant& first = method.variants.front();
  if (graph.inputs().size() != first.graph.inputs().size() ||
      graph.outputs().size() - variant.writes.size() !=
          first.graph.outputs().size() - first.writes.size()) {
    throw Error("its variants differ in their number of arguments or results");
  }
  if (graph.inputs().size() < program.state.size()) throw Error("it does not take the state");
  const auto input_type = [&](size_t input) { return graph[graph.inputs()[input]].type; };
  size_t input = graph.inputs().size() - program.state.size();
  for (const SymbolSource& source : symbol_sources(graph)) {
    if (std::cmp_greater_equal(source.input, input)) throw Error("a symbol is read from the state");
  }
  for (const State& state : program.state) {
    if (input_type(input++) != Type{state.initial.dtype(), to_shape(state.initial.shape())}) {
      throw Error(cat("it takes the state ", quote(state.name), " as another type"));
    }
  }
  if (variant.writes.size() > graph.outputs().size()) throw Error("a write has no value");
  size_t output = graph.outputs().size() - variant.writes.size();
  std::set<int> seen;
  for (int written : variant.writes) {
    if (!seen.insert(written).second) throw Error(cat("it writes to input ", written, " twice"));
    if (written < 0 || written >= std::ssize(graph.inputs()) ||
        graph[graph.outputs()[output++]].type != input_type(written)) {
      throw Error(cat("its write to input ", written, " does not fit"));
    }
  }
}

}  // namespace

// `Graph::add` has already checked the order and the types of the nodes.
void verify(const Graph& graph) {
  if (!graph.is_complete()) throw Error("a block is not finished");
  for (ValueId value = 0; value < graph.size(); ++value)
    verify_known_sizes(graph[value].type.shape);
  binding_axes(graph);
  for (ValueId output : graph.outputs()) {
    if (output < 0 || output >= graph.size() || !graph[output].in_scope) {
      throw Error("an output is not a value of the graph");
    }
  }
  symbol_sources(graph);
}

void verify(const Program& program) {
  if (program.methods.empty()) throw Error("The program has no method.");
  std::set<std::string> names;
  for (const Method& method : program.methods) {
    try {
      if (!names.insert(method.name).second) throw Error("another has its name");
      if (method.variants.empty()) throw Error("it has no graph");
      for (const Variant& variant : method.variants) verify_variant(program, method, variant);
    } catch (const Error& error) {
      throw Error(cat("The method ", quote(method.name), " is malformed: ", error.what(), '.'));
    }
  }
}

}  // namespace fusee::detail
