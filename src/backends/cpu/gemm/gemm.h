// The driver of tiled products. It joins a source of rows, packed weights, a microkernel and an
// epilogue, and cuts the work into tiles for threads and blocks for caches.
#pragma once

#include "backends/cpu/gemm/cost_model.h"

namespace fusee::detail::cpu {

struct GemmOperands {
  const float* a;
  const float* b;
  float* c;
  RegisterEpilogue epilogue;
};

// The same epilogue, for a block that starts at `row` and `column`.
RegisterEpilogue offset(RegisterEpilogue epilogue, int64_t row, int64_t column);

class Gemm {
 public:
  // `rows` gives the microkernel's own numbers.
  Gemm(const GemmShape& shape, RowsPtr rows, Microkernel kernel, const Tiling& tiling);
  // `floats` are encoded as each block needs them.
  Gemm(const GemmShape& shape, const RowsPtr& floats, const Microkernel& kernel, int threads);

  const Microkernel& kernel() const { return kernel_; }
  // The tiles of one matrix.
  const TileGrid& grid() const { return tiling_.grid; }
  int64_t scratch_words() const { return scratch_words(grid().max_rows()); }
  // It gives the last block that it multiplied.
  GemmBlock run(const GemmOperands& operands, int64_t tile, float* scratch) const;

  // For callers that cut their own tiles. Here `operands.c` leads to the region's first row.
  // `next_b`, if set, is the packed weights that the thread will need after these.
  int64_t scratch_words(int64_t rows) const;
  GemmBlock run_region(const GemmOperands& operands, const Region& region, const float* next_b,
                       float* scratch) const;

 private:
  void pack_block(const float* b, const Region& region, int64_t k, int64_t column, float* panels,
                  GemmBlock& block) const;
  const float* panels_at(const float* b, int64_t k, int64_t column) const;

  GemmShape shape_;
  RowsPtr rows_;
  Microkernel kernel_;
  Tiling tiling_;
};

}  // namespace fusee::detail::cpu
