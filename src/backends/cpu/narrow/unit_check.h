#pragma once

#include "backends/cpu/narrow/arithmetic.h"

namespace fusee::detail::cpu {

// Whether a unit's kernels give exactly the plain ones' results on small products. The tests may
// have seen them only under emulation. The default is three strips for AMX, of which two overlap.
bool passes_check(Isa isa, Unit unit, int64_t rows = 35);

}  // namespace fusee::detail::cpu
