#pragma once

// A loose reading of a graph's text, which also takes text that the parser would refuse.

#include <string>
#include <vector>

#include "fuzz/dice.h"

namespace fusee::detail::fuzz {

// Names, values such as `%3`, numbers, strings, and each other character. Joined, they are the
// text.
using Tokens = std::vector<std::string>;

Tokens tokens_of(std::string_view text);
bool is_number(std::string_view token);

// A constant's type, such as `float32[2, 3]`, which `@` or `{` follows.
struct Literal {
  DType dtype;
  Dims shape;
  size_t end;  // Where that character stands.
};

// Those whose sizes are plain numbers, and small enough for a fuzzer to fill.
std::vector<Literal> literals_in(std::string_view text);

// With as many elements between each pair of braces as the type asks for. A constant that has grown
// too large for braces becomes a weight, and weights are numbered in order from `first_weight`.
// Appends the type of each.
std::string refit_constants(std::string text, size_t first_weight, std::vector<Literal>& weights);

// Tensors of the types that the text gives its weights, if it numbers them in order.
std::vector<Tensor> weights_for(std::string_view text, Dice& dice);

// Without the origins and the types after colons, which most mutations would make wrong.
std::string without_annotations(std::string_view text);

}  // namespace fusee::detail::fuzz
