// A convolution of activations that have fixed steps, cut into tiles for threads.
#pragma once

#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/kernels/patches.h"
#include "backends/cpu/gemm/weights/quantised_panels.h"
#include "backends/cpu/gemm/weights/units.h"

namespace fusee::detail::cpu {

// The fields are those of `FixedRounding`.
struct FixedSteps {
  std::vector<float> factors;
  float low = 0;
  float high = 0;
};

struct FixedFilters {
  QuantisedPanels packed;
  std::vector<float> starts;  // As in `FixedBlock`.
  int32_t quiet = 0;          // As in `FixedRounding`.
};

struct FixedProduct {
  Isa isa;
  Offer offer;
  const FixedSteps* steps;
  const FixedFilters* filters;
  View input;  // Dense.
  Patches patches;
  View result;
  PlannedEpilogue epilogue;
};

void emit_product(Planner& planner, const FixedProduct& product);

}  // namespace fusee::detail::cpu
