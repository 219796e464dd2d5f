#pragma once

#include "aten/trace.h"
#include "python/objects.h"

namespace fusee::detail::python {

// Reads a `Trace` of fusee/_capture/trace.py, but for its weights.
aten::Trace trace_from(nb::handle trace);

// Defines `lower`, `Lowered` and `Snapshot`.
void bind_trace(nb::module_& module);

}  // namespace fusee::detail::python
