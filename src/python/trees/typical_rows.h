#pragma once

#include "python/trees/leaf_call.h"

namespace fusee::detail::python::trees {

// Spares a write to a tree most of its rehearsal (fusee/tree/_rehearsal.py). The table's first
// column is written to.
//
// Gives what `call` gives for the first row of each kind: rows are alike if their tensors have the
// same dtypes and devices, and the same ones are 0-d. Gives None if anything else could make
// PyTorch refuse an elementwise write: a gradient, an inference tensor, shared memory, a subclass,
// or with `broadcasts`, a shape.
nb::object typical_rows(LeafCall& call, Table& table, bool broadcasts);

}  // namespace fusee::detail::python::trees
