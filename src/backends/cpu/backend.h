#pragma once

#include "backends/cpu/machine/isa.h"
#include "runtime/backend.h"

namespace fusee::detail::cpu {

std::unique_ptr<Backend> make_backend(Isa isa);

}  // namespace fusee::detail::cpu
