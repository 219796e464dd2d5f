#pragma once

#include "python/objects.h"

namespace fusee::detail::python::trees {

// Defines `TreeStorage`, which is a `Node` as Python sees it, and the bases of special leaves.
void bind_storage(nb::module_& module);

}  // namespace fusee::detail::python::trees
