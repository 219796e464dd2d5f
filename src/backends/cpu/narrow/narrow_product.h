// A product with small weights, cut into tiles for threads.
#pragma once

#include "backends/cpu/dense/epilogue.h"
#include "backends/cpu/kernels/patches.h"
#include "backends/cpu/narrow/arithmetic.h"
#include "backends/cpu/narrow/narrow_panels.h"

namespace fusee::detail::cpu {

// How activations become integers. The fields are those of `BlockRounding`.
struct Rounding {
  float total = 0;
  float step = 0;
};

struct NarrowProduct {
  Isa isa;
  Offer offer;
  const NarrowPanels* weights;
  std::optional<Rounding> rounding;  // If the weights are integers.
  View input;                        // [rows or pixels, channels], with adjacent channels.
  std::optional<Patches> patches;    // Unless the input's rows are the product's.
  View result;
  PlannedEpilogue finish;
};

void emit_product(Planner& planner, const NarrowProduct& product);

}  // namespace fusee::detail::cpu
