#pragma once

#include "python/objects.h"

namespace fusee::detail::python {

// Defines `Error` and its kinds, and has nanobind raise them.
void bind_errors(nb::module_& module);

// Sets the Python exception for the C++ one that is being handled.
void raise_current() noexcept;

}  // namespace fusee::detail::python
