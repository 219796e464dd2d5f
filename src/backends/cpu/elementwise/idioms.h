// Finds the formulas that have a row kernel of their own, and so take one pass in place of several.
#pragma once

#include "backends/cpu/elementwise/kernels/rows.h"
#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

struct Idiom {
  RowFunction function;
  std::vector<ValueId> operands;
};

// The formula that ends in `value` and is made of some of `nodes`.
std::optional<Idiom> find_idiom(const Context& context, std::span<const ValueId> nodes,
                                ValueId value);

}  // namespace fusee::detail::cpu
