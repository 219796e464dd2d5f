#pragma once

#include "backends/cpu/elementwise/kernels/rows.h"

namespace fusee::detail::cpu {

// Row kernels that take an element at a time, and so are built only once: integer division and
// powers, and the C library's functions. There is no kernel for what they lack.
RowFunction scalar_function(Fn fn, DType dtype);

// For the vector kernels, which may not instantiate the definitions themselves.
float floored_quotient(float a, float b);
float floored_remainder(float a, float b);

}  // namespace fusee::detail::cpu
