#pragma once

#include "python/objects.h"

namespace fusee::detail::python {

// The bytes of a `str`, `bytes` or path object, as the system takes them.
std::string path_of(nb::handle path);

// Defines `load`.
void bind_files(nb::module_& module);

}  // namespace fusee::detail::python
