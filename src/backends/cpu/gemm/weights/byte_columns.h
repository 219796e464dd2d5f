// What AMX needs to know of each column of integer weights, besides its panel.
#pragma once

#include "backends/cpu/gemm/weights/narrow_panels.h"

namespace fusee::detail::cpu {

// The fields are those of `MatrixBlock`.
struct ByteColumns {
  std::vector<float> scales;
  std::vector<float> totals;
  std::vector<float> factors;
};

// For AVX-512 alone.
ByteColumns survey_columns(const Context& context, const NarrowPanels& weights, int64_t depth);

}  // namespace fusee::detail::cpu
