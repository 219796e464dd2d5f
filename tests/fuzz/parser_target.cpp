// Any text is a graph or a `FormatError`, and a graph's printed form gives the same graph.
#include "fusee/error.h"
#include "fuzz/bounds.h"
#include "fuzz/file_parts.h"
#include "fuzz/graph_mutator.h"
#include "ir/text_form.h"
#include "ir/verifier.h"

namespace fusee::detail::fuzz {
namespace {

// The normal form of a size is not unique, so those that are not numbers may be spelled anew.
bool alike(const Node& a, const Node& b) {
  const auto agree = [](const Size& x, const Size& y) {
    return !x.is_constant() || !y.is_constant() || x == y;
  };
  return op_name(a.op) == op_name(b.op) && a.inputs == b.inputs && a.type.dtype == b.type.dtype &&
         std::ranges::equal(a.type.shape, b.type.shape, agree);
}

void print_and_parse(const Graph& graph) {
  std::vector<Tensor> weights;
  Graph again;
  try {
    again = parse_graph(print_graph(graph, {.origins = true, .weights = &weights}), weights);
  } catch (const Error& error) {
    // The printed sizes are grouped in another way, and so may pass a limit that the text did not.
    for (const char* limit : {"too deeply", "too complex", "64 bits"}) {
      if (std::string_view(error.what()).find(limit) != std::string_view::npos) return;
    }
    report_finding(error.what());
  }
  if (again.size() != graph.size() || again.outputs() != graph.outputs()) {
    report_finding("the printed graph has other nodes or results");
  }
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!alike(graph[value], again[value])) report_finding("a printed node differs");
  }
}

size_t hand_back(std::string text, Dice& dice, uint8_t* out, size_t most) {
  std::vector<Literal> weights;
  if (!dice.one_in(8)) text = refit_constants(std::move(text), 0, weights);
  text.resize(std::min(text.size(), most));
  std::ranges::copy(text, out);
  return text.size();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Deadline deadline;
  Dice dice(0);
  Graph graph;
  try {
    graph = parse_graph(as_text(data, size), weights_for(as_text(data, size), dice));
  } catch (const FormatError&) {
    return 0;
  }
  verify(graph);
  print_and_parse(graph);
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  Dice dice(seed);
  const std::string text(as_text(data, size));
  return hand_back(dice.one_in(3) ? mutate_bytes(text) : mutate_graph(text, dice), dice, data,
                   most);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other,
                                            size_t other_size, uint8_t* out, size_t most,
                                            unsigned seed) {
  Dice dice(seed);
  if (!dice.one_in(4)) return 0;
  return hand_back(splice_graphs(as_text(data, size), as_text(other, other_size), dice), dice, out,
                   most);
}

}  // namespace fusee::detail::fuzz
