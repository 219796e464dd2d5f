#pragma once

// Smaller weights, as a rewrite of the program, so that a saved file holds them.

#include "ir/program.h"

namespace fusee::detail {

// `tf32` leaves the program as it is: it only lets a GPU round the operands of products.
// `automatic` is a choice for each layer, which tuning.h makes.
enum class Precision : uint8_t { exact, tf32, int16, bfloat16, float16, int8, int4, automatic };

// Throws an `UnsupportedError` that lists the names if this is none of them.
Precision precision_named(std::string_view name);

std::string_view name(Precision precision);

// Throws an `InputError` unless the options fit together.
void check_options(Precision precision, std::optional<double> tolerance, bool has_calibration);

// Gives every layer this precision or its nearest, with no measuring.
// The signature and every value's dtype stay as they are. `threads` is 0 for the default.
Program with_precision(Program program, Precision precision, int threads);

}  // namespace fusee::detail
