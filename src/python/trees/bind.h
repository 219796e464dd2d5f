#pragma once

#include "python/objects.h"

namespace fusee::detail::python::trees {

// Defines what `fusee.tree` is built on.
void bind_trees(nb::module_& module);

}  // namespace fusee::detail::python::trees
