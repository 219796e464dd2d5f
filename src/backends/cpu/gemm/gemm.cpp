#include "backends/cpu/gemm/gemm.h"

#include <algorithm>

#include "backends/cpu/machine/cache_model.h"

namespace fusee::detail::cpu {
namespace {

// Rough cycles for each float, beyond the arithmetic.
constexpr double kReadCycles = 0.08;    // from the shared cache or memory, mostly prefetched
constexpr double kWaitCycles = 0.5;     // from there, not prefetched
constexpr double kGatherCycles = 0.25;  // copied in runs
constexpr double kPackCycles = 0.5;     // transposed
constexpr double kRunCycles = 50;       // for each run of a row-major b
constexpr double kTileCycles = 500;     // for each tile
constexpr double kHalvesGain = 0.97;    // that pays for cutting panels

// Such a b is read in runs as long as a block is wide, so few rows want wide, shallow blocks.
bool packs_rows(const ProductShape& shape) { return shape.b && shape.b->column == 1; }

// A block of b takes a quarter of L2, as does the next one that is being fetched, and is at least
// two panels wide. The depth decides the order of the sums, so the threads must not bear on it.
int64_t choose_block_depth(const GemmKernels& gemm, const ProductShape& shape) {
  const int64_t depth = shape.depth;
  int64_t limit = l2_floats() / 8 / gemm.panel_width;
  if (packs_rows(shape)) limit = std::min(limit, std::max<int64_t>(shape.rows, 128));
  if (depth <= limit) return std::max<int64_t>(depth, 1);
  return round_up(ceil_div(depth, ceil_div(depth, limit)), kLineFloats);
}

// The kernel for one or two rows works on eight vectors at once.
int64_t column_unit(const GemmKernels& gemm, int64_t rows) {
  return rows <= 2 ? 8 * gemm.lanes : gemm.panel_width;
}

int64_t choose_block_columns(const GemmKernels& gemm, const ProductShape& shape,
                             int64_t block_depth) {
  const int64_t rows = shape.rows;
  // Nothing hides the fetch of a step's first block. Few rows stay in L2 however narrow the blocks
  // are, so they take narrow ones.
  const int64_t floats =
      packs_rows(shape) ? l2_floats() / 4 : std::min(l2_floats() / 4, rows * block_depth);
  const int64_t unit = column_unit(gemm, rows);
  return std::max<int64_t>(floats / block_depth / unit, 1) * unit;
}

}  // namespace

RegisterEpilogue offset(RegisterEpilogue finish, int64_t row, int64_t column) {
  if (finish.bias != nullptr) finish.bias += column;
  if (finish.residual != nullptr) finish.residual += row * finish.residual_stride + column;
  return finish;
}

TiledProduct::TiledProduct(Isa isa, const ProductShape& shape, int threads)
    : gemm_(kernels<GemmKernels>(isa)),
      patch_kernels_(kernels<PatchKernels>(isa)),
      shape_(shape),
      block_depth_(choose_block_depth(gemm_, shape)),
      block_columns_(choose_block_columns(gemm_, shape, block_depth_)),
      grid_(choose_grid(threads)) {}

TileGrid TiledProduct::choose_grid(int threads) const {
  GridRequest request{
      .matrices = shape_.matrices,
      .rows = shape_.rows,
      .columns = shape_.columns,
      .column_unit = column_unit(gemm_, shape_.rows),
      .threads = threads,
      .cycles = [this](int64_t rows, int64_t columns) { return tile_cycles(rows, columns); }};
  const TileGrid whole(request);
  // Nine wide panels do not go evenly into two threads. Half of one still fills enough registers.
  if (shape_.b || shape_.rows <= 2 || gemm_.panel_width < 4 * gemm_.lanes ||
      ceil_div(shape_.columns, gemm_.panel_width) % threads == 0) {
    return whole;
  }
  request.column_unit /= 2;
  const TileGrid halves(request);
  return halves.cycles() < kHalvesGain * whole.cycles() ? halves : whole;
}

double TiledProduct::tile_cycles(int64_t rows, int64_t columns) const {
  const auto m = static_cast<double>(rows);
  const auto n = static_cast<double>(columns);
  const auto k = static_cast<double>(shape_.depth + 1);
  // Fewer than four rows wait for their weights.
  double cycles = kTileCycles + std::max(m, 4.0) * n * k / (2 * gemm_.lanes);
  if (copies_a()) {
    cycles += m * k * kGatherCycles;
  } else if (rows * shape_.depth > l2_floats() / 2) {
    cycles += m * k * kReadCycles * static_cast<double>(ceil_div(columns, block_columns_));
  } else {
    cycles += m * k * kReadCycles / 4;
  }
  cycles += n * k * (shape_.b ? kPackCycles : kReadCycles);
  if (packs_rows(shape_)) cycles += k * kRunCycles;
  // A block prefetches no more panels than it has, so a narrow last one leaves part of the next
  // out.
  if (const int64_t width = round_up(columns, gemm_.panel_width);
      width > block_columns_ && !packs_rows(shape_)) {
    cycles += static_cast<double>(round_up(width, block_columns_) - width) * k * kWaitCycles;
  }
  // The results are read again by the epilogue, and a copy of a by the kernel.
  const int64_t kept = rows * (columns + (copies_a() ? block_depth_ : 0));
  return cycles +
         spill_cycles(kept) * static_cast<double>(ceil_div(shape_.depth + 1, block_depth_));
}

int64_t TiledProduct::a_scratch_stride() const { return staggered(block_depth_ + gemm_.lanes); }

int64_t TiledProduct::a_scratch_floats(int64_t rows) const {
  return copies_a() ? rows * a_scratch_stride() : 0;
}

int64_t TiledProduct::b_scratch_floats() const {
  return shape_.b ? block_depth_ * std::min(block_columns_, grid_.max_columns()) : 0;
}

void TiledProduct::copy_a(const PatchBlock& block) const {
  if (shape_.patches) {
    patch_kernels_.gather(*shape_.patches, block);
    return;
  }
  const auto [row_stride, depth_stride] = shape_.a;
  const float* a = block.input + block.row * row_stride + block.column * depth_stride;
  // A line's worth of depth at a time, so that the lines of a transposed matrix stay in L1.
  for (int64_t begin = 0; begin < block.columns; begin += kLineFloats) {
    const int64_t end = std::min(begin + kLineFloats, block.columns);
    for (int64_t r = 0; r < block.rows; ++r) {
      for (int64_t k = begin; k < end; ++k) {
        block.out[r * block.out_stride + k] = a[r * row_stride + k * depth_stride];
      }
    }
  }
}

void TiledProduct::pack_b(const float* source, float* panels, GemmBlock& block) const {
  block.b = panels;
  block.panel_stride = block.depth * gemm_.panel_width;
  gemm_.pack({.depth = block.depth,
              .columns = block.columns,
              .source = source,
              .depth_stride = shape_.b->row,
              .column_stride = shape_.b->column,
              .panels = panels,
              .panel_stride = block.panel_stride});
}

const float* TiledProduct::panels_at(const float* b, int64_t k, int64_t column) const {
  const int64_t within = column % gemm_.panel_width;
  return b + (column - within) * shape_.depth + k * gemm_.panel_width + within;
}

void TiledProduct::run(const ProductOperands& operands, int64_t tile, float* scratch) const {
  const Region region = grid_[tile];
  ProductOperands from_row = operands;
  from_row.c += region.row * shape_.c_stride;
  // This thread will most likely take the next tile too.
  const int64_t next_column = grid_[(tile + 1) % grid_.size()].column;
  run_region(from_row, region, shape_.b ? nullptr : panels_at(operands.b, 0, next_column), scratch);
}

void TiledProduct::run_region(const ProductOperands& operands, const Region& region,
                              const float* next_b, float* scratch) const {
  const int64_t column_end = region.column + region.columns;
  float* const b_scratch = scratch + a_scratch_floats(region.rows);
  GemmBlock block{.rows = region.rows, .c_stride = shape_.c_stride};
  // An empty sum still takes one pass, which stores the zeros.
  for (int64_t k = 0; k == 0 || k < shape_.depth; k += block_depth_) {
    block.depth = std::min(block_depth_, shape_.depth - k);
    block.accumulate = k > 0;
    const bool last = k + block.depth == shape_.depth;
    if (copies_a()) {
      block.a = scratch;
      block.a_stride = a_scratch_stride();
      copy_a({.input = operands.a,
              .row = region.row,
              .rows = region.rows,
              .column = k,
              .columns = block.depth,
              .out = scratch,
              .out_stride = block.a_stride});
    } else {
      block.a = operands.a + region.row * shape_.a.row + k;
      block.a_stride = shape_.a.row;
    }
    for (int64_t column = region.column; column < column_end; column += block.columns) {
      // The second half of a panel is a block of its own.
      const int64_t within = column % gemm_.panel_width;
      block.columns =
          std::min(within > 0 ? gemm_.panel_width - within : block_columns_, column_end - column);
      block.c = operands.c + column;
      if (last) block.finish = offset(operands.finish, region.row, column);
      if (shape_.b) {
        pack_b(operands.b + k * shape_.b->row + column * shape_.b->column, b_scratch, block);
        // A dense transposed b, such as a linear layer's weights, is fetched in the order it lies:
        // a block ahead if blocks span its depth, or else a tile ahead.
        if (shape_.b->row == 1 && shape_.b->column == shape_.depth) {
          const int64_t lead = block_depth_ < shape_.depth ? region.columns : block.columns;
          block.next_b = operands.b + (region.column + lead) * shape_.depth + k * region.columns +
                         (column - region.column) * block.depth;
        }
      } else {
        block.b = panels_at(operands.b, k, column);
        block.panel_stride = shape_.depth * gemm_.panel_width;
        if (column + block.columns < column_end) {
          block.next_b = panels_at(operands.b, k, column + block.columns);
        } else if (!last) {
          block.next_b = panels_at(operands.b, k + block.depth, region.column);
        } else {
          block.next_b = next_b;
        }
      }
      gemm_.multiply(block);
    }
  }
}

}  // namespace fusee::detail::cpu
