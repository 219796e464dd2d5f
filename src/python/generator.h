#pragma once

#include "python/objects.h"

namespace fusee::detail::python {

// Defines `Generator`, `compile_generator` and `load_generator`, which fusee.generation wraps.
void bind_generator(nb::module_& module);

}  // namespace fusee::detail::python
