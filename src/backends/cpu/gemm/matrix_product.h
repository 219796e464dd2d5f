// A product of many rows on a matrix unit, cut into tiles for threads.
#pragma once

#include "backends/cpu/gemm/narrow_product.h"

namespace fusee::detail::cpu {

void emit_matrix_product(Planner& planner, const NarrowProduct& product);

}  // namespace fusee::detail::cpu
