#pragma once

#include "ir/builder.h"

namespace fusee::detail {

bool is_composite(const Op& op);

// A composite's value, from primitives alone. This is the composite's definition.
Value expand_composite(const Op& op, std::span<const Value> operands);

}  // namespace fusee::detail
