#pragma once

#include "python/objects.h"

namespace fusee::detail::python {

// Defines `Size`, `Assumptions` and `infer`, on which capture builds its dynamic sizes.
void bind_sizes(nb::module_& module);

}  // namespace fusee::detail::python
