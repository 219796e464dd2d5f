// Chooses the tiles and the blocks of a product.
#pragma once

#include "backends/cpu/gemm/inputs/rows.h"
#include "backends/cpu/gemm/tile_grid.h"

namespace fusee::detail::cpu {

// c[rows, columns] = a[rows, depth] * b[depth, columns], for each of `matrices` sets of operands.
struct GemmShape {
  int64_t matrices = 1;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t c_stride;
  std::optional<MatrixStrides> b;  // If not set, b is panels that span the whole depth.
  bool rereads_results = true;     // As the rest of an epilogue does.
};

struct Tiling {
  int64_t block_depth;
  int64_t block_columns;
  TileGrid grid;  // Of one matrix.
};

// The depth of a block decides the order of the sums, so the threads do not bear on it.
Tiling choose_tiling(const GemmShape& shape, const Rows& rows, const Microkernel& kernel,
                     int threads);

}  // namespace fusee::detail::cpu
