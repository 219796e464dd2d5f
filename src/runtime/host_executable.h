#pragma once

#include "runtime/backend.h"
#include "runtime/planning/schedule.h"

namespace fusee::detail {

// Optimises a graph, and runs it as planned tasks on the thread pool.
std::unique_ptr<Executable> compile_for_host(const Graph& graph, const HostKernels& kernels,
                                             int threads, SharedConstants& shared);

}  // namespace fusee::detail
