#pragma once

// Lowers one call on its own, which tells capture the shapes of its results for dynamic sizes, and
// whether the table takes its arguments.

#include "aten/table.h"
#include "aten/trace.h"

namespace fusee::detail::aten {

struct InferredResult {
  Type type;

  // The reshapes, transposes, slices and broadcasts that lead from the first argument to the
  // result. Nothing if other operators are on the way.
  std::optional<std::vector<Node>> views;
};

// Sizes are in the trace's symbols, in their order, followed by those that the call reads from
// data.
struct Inferred {
  std::vector<InferredResult> results;
  std::vector<Size> conditions;  // On the trace's symbols alone.
  Returns returns = Returns::tensor;
  bool in_place = false;
  double work = 0;  // About as much as so many multiply-adds, at the sample sizes.
};

// The trace has one call, whose results have no types. `samples` has a value for each symbol.
// Throws `UnsupportedError` if the table refuses the call, and `Error` if no sizes can fit it.
Inferred infer(const Trace& trace, Bindings samples);

}  // namespace fusee::detail::aten
