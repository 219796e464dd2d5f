// What AMX needs to know of each column of integer weights, besides its panel.
#pragma once

#include "backends/cpu/gemm/weights/quantised_panels.h"

namespace fusee::detail::cpu {

// The table that amx.h describes. For AVX-512 alone.
std::vector<float> survey_columns(const Context& context, const QuantisedPanels& weights,
                                  int64_t depth);

}  // namespace fusee::detail::cpu
