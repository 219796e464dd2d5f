#pragma once

#include "python/objects.h"

namespace fusee::detail::python::trees {

// The node for a dict and the mappings in it. Trees in it become subtrees, which it shares.
// `entries_of(value)` gives a dict for a value that is to be a subtree, and otherwise None.
nb::object node_from_dict(nb::handle dict, nb::handle entries_of);

// Whether every leaf below a node is an instance of `type` already, and so is not packed.
// With `unshared`, also whether no subtree belongs to anything else.
bool has_only(nb::handle node, nb::handle type, bool unshared);

}  // namespace fusee::detail::python::trees
