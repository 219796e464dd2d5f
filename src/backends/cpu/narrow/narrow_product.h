// A product with small weights, cut into tiles for threads.
#pragma once

#include "backends/cpu/dense/epilogue.h"
#include "backends/cpu/kernels/patches.h"
#include "backends/cpu/narrow/narrow_panels.h"

namespace fusee::detail::cpu {

// How activations become integers. The fields are those of `BlockRounding`.
struct Rounding {
  float total = 0;
  float step = 0;
};

struct NarrowProduct {
  Isa isa;
  bool vnni;
  const NarrowPanels* weights;
  std::optional<Rounding> rounding;  // If the weights are integers.
  View input;                        // [rows or pixels, channels], with adjacent channels.
  std::optional<Patches> patches;    // Unless the input's rows are the product's.
  View result;
  PlannedEpilogue finish;
};

// Whether integer products use AVX-512 VNNI, which FUSEE_VNNI=0 forbids.
bool uses_vnni(Isa isa);

void emit_product(Planner& planner, const NarrowProduct& product);

}  // namespace fusee::detail::cpu
