// Quantised weights in the order in which the kernels read them.
#pragma once

#include "backends/cpu/gemm/weights/packed_weights.h"
#include "backends/cpu/steps/quantisation.h"
#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

struct QuantisedPanels {
  WeightFormat format;
  PackedWeights panels;       // Each of its matrices is a panel.
  std::vector<float> scales;  // One for each column of whole panels.
};

// The depth runs over taps, then channels. For integers each tap's are padded to whole blocks.
QuantisedPanels pack_quantised(const Context& context, const QuantisedWeight& weight,
                               int64_t channels, int64_t taps);

}  // namespace fusee::detail::cpu
