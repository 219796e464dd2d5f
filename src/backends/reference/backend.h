#pragma once

#include "runtime/backend.h"

namespace fusee::detail::reference {

// Runs a graph as it was written, node by node on `eval`, so that it shares no pass and no kernel
// with the backends that it checks.
std::unique_ptr<Backend> make_backend();

}  // namespace fusee::detail::reference
