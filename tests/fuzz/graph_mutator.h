#pragma once

#include "fuzz/graph_text.h"

namespace fusee::detail::fuzz {

// A few changes, each of which keeps to the grammar or nearly so.
std::string mutate_graph(std::string_view text, Dice& dice);

// With a run of the donor's nodes put in.
std::string splice_graphs(std::string_view text, std::string_view donor, Dice& dice);

// By libFuzzer's own mutations, which know what the target compared its input with.
std::string mutate_bytes(std::string text);

}  // namespace fusee::detail::fuzz
