#pragma once

#include "ir/graph.h"

namespace fusee::detail {

// A graph with control as a list of instructions, each a straight segment or one control node.
// Tensors pass from one to another in numbered slots.
struct Segments {
  struct Instruction {
    ValueId control = -1;  // -1 for a segment.

    // A segment tests `checks`, and then runs `graph` if that has outputs. The graph's inputs are
    // `sizes`, each as a 0-d int64, and then `reads`. It has only the symbols that it uses, and
    // `symbols` gives the index of each in the whole graph.
    std::vector<Check> checks;
    Graph graph;
    std::vector<int> symbols;
    Shape sizes;

    std::vector<int> reads;
    std::vector<int> writes;    // For a `loop` or an `end`, the slots of its receives.
    std::vector<int> releases;  // Slots that nothing reads afterwards.

    // For each output of a segment, the input of which it changes a part and which nothing reads
    // afterwards, or -1. Empty if there is no such output.
    std::vector<int> updates;

    // Those that control hands on and nothing reads again, so that they leave their tensors
    // unshared.
    std::vector<int> moves;

    // An `if`'s `else`, an `else`'s or a `while`'s `end`, and for the `end` of a loop, its `loop`.
    int partner = -1;
    int depth = 0;  // How many blocks it lies in.
  };

  explicit Segments(const Graph& graph);

  std::vector<Instruction> instructions;
  int slot_count = 0;  // The graph's inputs come first.
  std::vector<std::pair<int, Tensor>> constants;
  std::vector<int> outputs;
};

}  // namespace fusee::detail
