// A convolution of activations that have fixed steps, cut into tiles for threads.
#pragma once

#include "backends/cpu/gemm/arithmetic.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/kernels/patches.h"
#include "backends/cpu/gemm/weights/narrow_panels.h"

namespace fusee::detail::cpu {

// The fields are those of `FixedRounding`.
struct FixedSteps {
  std::vector<float> factors;
  float low = 0;
  float high = 0;
};

struct FixedFilters {
  NarrowPanels packed;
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
  PlannedEpilogue finish;
};

void emit_product(Planner& planner, const FixedProduct& product);

}  // namespace fusee::detail::cpu
