// What the formats of scaled blocks have in common.
#pragma once

#include "backends/cpu/gemm/kernels/scaled_blocks.h"
#include "backends/cpu/gemm/weights/weights.h"

namespace fusee::detail::cpu {

struct ScaledFormat {
  int64_t block;
  int64_t header;  // Words of a row's block.
  int64_t elements_in_word;
  int64_t width;

  int64_t panel_stride(int64_t depth) const;
  // All but its name, its function, its encoding and its costs.
  Microkernel microkernel(int64_t rows, int64_t depth) const;

  // `pack` is given each panel but for its factors. The weights are one matrix.
  PackedWeights pack(const FloatWeights& floats, int threads,
                     const std::function<void(ScaledPacking)>& pack) const;
};

}  // namespace fusee::detail::cpu
