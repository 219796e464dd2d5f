#pragma once

#include "python/objects.h"

namespace fusee::detail::python {

// Defines what the command line needs of a model: its arguments and results as flat lists of named
// NumPy arrays, and its profile as data.
void bind_flat_calls(nb::module_& module);

}  // namespace fusee::detail::python
