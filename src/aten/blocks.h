#pragma once

// Branches and loops over PyTorch's tensors. A block is a function that lowers its calls into the
// scope and gives its outputs. It may read and write any tensor from outside; the names that it
// defines are forgotten after it. A size that differs between branches or rounds becomes a symbol,
// and a dtype or rank that differs is an `UnsupportedError`.

#include "aten/scope.h"

namespace fusee::detail::aten {

using Entries = std::vector<Scope::Entry>;

// A condition is true if its one element is other than zero.
Entries conditional(Scope& scope, Value condition, const std::function<Entries()>& then,
                    const std::function<Entries()>& otherwise);

// Runs `body` on the values, starting from `initial`, while `condition` holds of them. Outputs of
// the body beyond one for each value are joined along their first axis over the rounds, and follow
// the last values in the result.
//
// Both functions are called several times, the first time with `initial` itself, until it is known
// what changes from round to round. The graph and the scope are put back in between, so they must
// keep nothing else from one time to the next.
Entries loop(Scope& scope, const Entries& initial,
             const std::function<Value(const Entries&)>& condition,
             const std::function<Entries(const Entries&)>& body);

}  // namespace fusee::detail::aten
