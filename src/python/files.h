#pragma once

#include "python/model.h"

namespace fusee::detail::python {

// The bytes of a `str`, `bytes` or path object, as the system takes them.
std::string path_of(nb::handle path);

// What `Model.__reduce__` gives: the file, the options and the present state.
nb::object pickled(const Interface& interface, const Session& session, bool is_seeded);

// Defines `load` and `unpickle`.
void bind_files(nb::module_& module);

}  // namespace fusee::detail::python
