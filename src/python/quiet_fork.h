#pragma once

#include "python/objects.h"

namespace fusee::detail::python {

// Defines `quiet_fork`, which is `os.fork` at a moment when no other thread is in native code.
void bind_quiet_fork(nb::module_& module);

}  // namespace fusee::detail::python
