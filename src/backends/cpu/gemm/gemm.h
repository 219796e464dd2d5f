// A matrix product cut into tiles for threads and blocks for caches.
#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/gemm/kernels/gemm.h"
#include "backends/cpu/gemm/kernels/patches.h"
#include "backends/cpu/gemm/tile_grid.h"
#include "backends/cpu/machine/isa.h"

namespace fusee::detail::cpu {

struct MatrixStrides {
  int64_t row;
  int64_t column;
};

// c[rows, columns] = a[rows, depth] * b[depth, columns], for each of `matrices` sets of operands.
struct ProductShape {
  int64_t matrices = 1;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  MatrixStrides a{};
  std::optional<Patches> patches;  // if set, a is a convolution's input and has no strides
  std::optional<MatrixStrides> b;  // if not set, b is panels that span the whole depth
  int64_t c_stride;
};

struct ProductOperands {
  const float* a;
  const float* b;
  float* c;
  RegisterEpilogue finish;
};

// The same finish, for a block that starts at `row` and `column`.
RegisterEpilogue offset(RegisterEpilogue finish, int64_t row, int64_t column);

class TiledProduct {
 public:
  TiledProduct(Isa isa, const ProductShape& shape, int threads);

  // The tiles of one matrix.
  const TileGrid& grid() const { return grid_; }
  int64_t scratch_floats() const { return scratch_floats(grid_.max_rows()); }
  void run(const ProductOperands& operands, int64_t tile, float* scratch) const;

  // For callers that cut their own tiles. Here `operands.c` leads to the region's first row.
  // `next_b`, if set, is the packed weights that the thread will need after these.
  int64_t scratch_floats(int64_t rows) const { return a_scratch_floats(rows) + b_scratch_floats(); }
  void run_region(const ProductOperands& operands, const Region& region, const float* next_b,
                  float* scratch) const;

 private:
  bool copies_a() const { return shape_.patches || (shape_.a.column != 1 && shape_.depth > 1); }
  int64_t a_scratch_stride() const;
  int64_t a_scratch_floats(int64_t rows) const;
  int64_t b_scratch_floats() const;
  TileGrid choose_grid(int threads) const;
  double tile_cycles(int64_t rows, int64_t columns) const;
  void copy_a(const PatchBlock& block) const;
  void pack_b(const float* source, float* panels, GemmBlock& block) const;
  const float* panels_at(const float* b, int64_t k, int64_t column) const;

  const GemmKernels& gemm_;
  const PatchKernels& patch_kernels_;
  ProductShape shape_;
  int64_t block_depth_;
  int64_t block_columns_;
  TileGrid grid_;
};

}  // namespace fusee::detail::cpu
