#include "backends/cpu/gemm/gemm.h"

#include <algorithm>

#include "backends/cpu/machine/cache_model.h"

namespace fusee::detail::cpu {

RegisterEpilogue offset(RegisterEpilogue epilogue, int64_t row, int64_t column) {
  if (epilogue.bias != nullptr) epilogue.bias += column;
  if (epilogue.residual != nullptr) epilogue.residual += row * epilogue.residual_stride + column;
  return epilogue;
}

Gemm::Gemm(const GemmShape& shape, RowsPtr rows, Microkernel kernel, const Tiling& tiling)
    : shape_(shape), rows_(std::move(rows)), kernel_(std::move(kernel)), tiling_(tiling) {}

Gemm::Gemm(const GemmShape& shape, const RowsPtr& floats, const Microkernel& kernel, int threads)
    : shape_(shape),
      rows_(encoded_rows(floats, kernel)),
      kernel_(kernel),
      tiling_(choose_tiling(shape, *rows_, kernel, threads)) {}

int64_t Gemm::scratch_words(int64_t rows) const {
  const int64_t packed_columns = std::min(tiling_.block_columns, grid().max_columns());
  return round_up(rows_->scratch_words(rows, tiling_.block_depth), kLineFloats) +
         (shape_.b ? tiling_.block_depth * packed_columns * kernel_.element_words
                   : kernel_.scratch_words + rows * kernel_.row_scratch_words);
}

const float* Gemm::panels_at(const float* b, int64_t k, int64_t column) const {
  const int64_t skipped = k > 0 ? k / kernel_.layout.unit * kernel_.layout.panel_words : 0;
  return b + column / kernel_.panel_width * kernel_.panel_stride + skipped +
         column % kernel_.panel_width;
}

void Gemm::pack_block(const float* b, const Region& region, int64_t k, int64_t column,
                      float* panels, GemmBlock& block) const {
  const auto [depth_stride, column_stride] = *shape_.b;
  const int64_t words = kernel_.element_words;
  block.b = panels;
  block.panel_stride = block.depth * kernel_.layout.panel_words;
  kernel_.pack({.depth = block.depth,
                .columns = block.columns,
                .source = b + (k * depth_stride + column * column_stride) * words,
                .depth_stride = depth_stride,
                .column_stride = column_stride,
                .panels = panels,
                .panel_stride = block.panel_stride});
  // A dense transposed b, such as a linear layer's weights, is fetched in the order it lies: a
  // block ahead if blocks span its depth, or else a tile ahead.
  if (depth_stride == 1 && column_stride == shape_.depth) {
    const int64_t lead = tiling_.block_depth < shape_.depth ? region.columns : block.columns;
    block.next_b = b + words * ((region.column + lead) * shape_.depth + k * region.columns +
                                (column - region.column) * block.depth);
  }
}

GemmBlock Gemm::run(const GemmOperands& operands, int64_t tile, float* scratch) const {
  const Region region = grid()[tile];
  GemmOperands from_row = operands;
  from_row.c += region.row * shape_.c_stride * kernel_.element_words;
  // This thread will most likely take the next tile too.
  const int64_t next_column = grid()[(tile + 1) % grid().size()].column;
  return run_region(from_row, region, shape_.b ? nullptr : panels_at(operands.b, 0, next_column),
                    scratch);
}

GemmBlock Gemm::run_region(const GemmOperands& operands, const Region& region, const float* next_b,
                           float* scratch) const {
  const int64_t block_depth = tiling_.block_depth, column_end = region.column + region.columns;
  GemmBlock block{
      .rows = region.rows,
      .panel_stride = kernel_.panel_stride,
      .c_stride = shape_.c_stride * kernel_.element_words,
      .table_stride = kernel_.table_stride,
      .scratch = scratch + round_up(rows_->scratch_words(region.rows, block_depth), kLineFloats)};
  // An empty sum still takes one pass, which stores the zeros.
  for (int64_t k = 0; k == 0 || k < shape_.depth; k += block_depth) {
    block.depth = std::min(block_depth, shape_.depth - k);
    block.accumulate = k > 0;
    const bool last = k + block.depth == shape_.depth;
    rows_->read(operands.a, {region.row, region.rows, k, block.depth}, scratch, block);
    for (int64_t column = region.column; column < column_end; column += block.columns) {
      // The second half of a panel is a block of its own.
      const int64_t within = column % kernel_.panel_width;
      block.columns = std::min(within > 0 ? kernel_.panel_width - within : tiling_.block_columns,
                               column_end - column);
      block.c = operands.c + column * kernel_.element_words;
      if (kernel_.table != nullptr) block.table = kernel_.table + column;
      if (last) block.epilogue = offset(operands.epilogue, region.row, column);
      if (shape_.b) {
        pack_block(operands.b, region, k, column, block.scratch, block);
      } else {
        block.b = panels_at(operands.b, k, column);
        if (column + block.columns < column_end) {
          block.next_b = panels_at(operands.b, k, column + block.columns);
        } else {
          block.next_b = last ? next_b : panels_at(operands.b, k + block.depth, region.column);
        }
      }
      kernel_.multiply(block);
    }
  }
  return block;
}

}  // namespace fusee::detail::cpu
