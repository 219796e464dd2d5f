#pragma once

#include "python/objects.h"

namespace fusee::detail::python {

// Defines the classes with which capture fills in an `aten::Trace`.
void bind_trace(nb::module_& module);

}  // namespace fusee::detail::python
