#pragma once

// Graphs as text:
//
//   symbol s0 from 1 to 512
//   check ((s0 % 2) == 0) "the length is even"
//   %0 = input() label="x" type=float32[s0, 3]
//   %1 = constant() value=float32[]{2}
//   %2 = mul(%0, %1) : float32[s0, 3] at "model.py:12" in "scale"
//   return %2
//
// A type after a colon may be left out, and is verified if it is there. A symbol from data is
// marked `late`, and a late check stands among the nodes.

#include "ir/graph.h"

namespace fusee::detail {

// Constants of more elements than this are written as `@n`, a position in a list of weights.
inline constexpr int64_t largest_inline_constant = 16;

struct PrintOptions {
  bool origins = false;
  std::vector<Tensor>* weights = nullptr;  // Receives the weights that it does not hold yet.
};

std::string print_graph(const Graph& graph, const PrintOptions& options = {});

// Throws `FormatError` unless the text describes a graph that passes the verifier.
Graph parse_graph(std::string_view text, std::span<const Tensor> weights = {});

// "/home/me/model.py:12" as "model.py:12".
std::string without_folders(const std::string& source);

// Equal for two operators only if they mean the same. A weight is known by its address.
std::string op_key(const Op& op);

}  // namespace fusee::detail
