// A product with small weights, cut into tiles for threads.
#pragma once

#include "backends/cpu/gemm/arithmetic.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/kernels/patches.h"
#include "backends/cpu/gemm/weights/byte_columns.h"

namespace fusee::detail::cpu {

// How activations become integers. The fields are those of `BlockRounding`.
struct Rounding {
  float total = 0;
  float step = 0;
};

struct NarrowProduct {
  Isa isa;
  Arithmetic arithmetic;
  const NarrowPanels* weights;
  std::optional<Rounding> rounding;  // If the weights are integers.
  View input;                        // [rows or pixels, channels], with adjacent channels.
  std::optional<Patches> patches;    // Unless the input's rows are the product's.
  View result;
  PlannedEpilogue finish;
  const ByteColumns* byte_columns;  // If AMX may multiply integers.
};

void emit_product(Planner& planner, const NarrowProduct& product);

}  // namespace fusee::detail::cpu
