#include "backends/cpu/gemm/cost_model.h"

#include <algorithm>

#include "backends/cpu/machine/cache_model.h"

namespace fusee::detail::cpu {
namespace {

// Rough cycles for each word, beyond the arithmetic.
constexpr double kReadCycles = 0.08;  // from the shared cache or memory, mostly prefetched
constexpr double kWaitCycles = 0.5;   // from there, not prefetched
constexpr double kPackCycles = 0.5;   // transposed
constexpr double kRunCycles = 50;     // for each run of a row-major b
constexpr double kHalvesGain = 0.97;  // that pays for cutting panels

// Of a block. A plain sum of more floats would have over twice the error of eager's product.
constexpr int64_t kMostRowWords = 768;

double real(int64_t count) { return static_cast<double>(count); }

class CostModel {
 public:
  CostModel(const GemmShape& shape, const Rows& rows, const Microkernel& kernel, int threads)
      : shape_(shape),
        kernel_(kernel),
        threads_(threads),
        block_depth_(choose_block_depth()),
        block_columns_(choose_block_columns()),
        row_words_(kernel.layout.row_size(shape.depth)),
        copy_cycles_(rows.cycles(shape.depth)),
        copies_(rows.scratch_words(1, block_depth_) > 0) {}

  Tiling choose() const {
    GridRequest request{
        .matrices = shape_.matrices,
        .rows = shape_.rows,
        .columns = shape_.columns,
        .column_unit = kernel_.column_unit,
        .threads = threads_,
        .cycles = [this](int64_t rows, int64_t columns) { return tile_cycles(rows, columns); }};
    const TileGrid whole(request);
    // Nine wide panels do not go evenly into two threads.
    if (shape_.b || !kernel_.takes_half_panels ||
        ceil_div(shape_.columns, kernel_.panel_width) % threads_ == 0) {
      return {block_depth_, block_columns_, whole};
    }
    request.column_unit /= 2;
    const TileGrid halves(request);
    return {block_depth_, block_columns_,
            halves.cycles() < kHalvesGain * whole.cycles() ? halves : whole};
  }

 private:
  // Such a b is read in runs as long as a block is wide, so few rows want wide, shallow blocks.
  bool packs_rows() const { return shape_.b && shape_.b->column == 1; }

  // A block of b takes a quarter of L2, as does the next one that is being fetched, and is at least
  // two panels wide.
  int64_t choose_block_depth() const {
    const DepthLayout& layout = kernel_.layout;
    const int64_t depth = std::max<int64_t>(shape_.depth, 1);
    if (!kernel_.wants_blocks) return depth;
    int64_t limit =
        std::max<int64_t>(ceil_div(l2_floats() / 8, layout.panel_words), 1) * layout.unit;
    limit = std::min(limit, ceil_div(kMostRowWords, layout.row_words) * layout.unit);
    if (packs_rows()) limit = std::min(limit, std::max<int64_t>(shape_.rows, 128));
    if (depth <= limit) return depth;
    return round_up(ceil_div(depth, ceil_div(depth, limit)), std::max(layout.unit, kLineFloats));
  }

  int64_t choose_block_columns() const {
    const int64_t unit = kernel_.column_unit;
    if (!kernel_.wants_blocks) return round_up(std::max<int64_t>(shape_.columns, 1), unit);
    const DepthLayout& layout = kernel_.layout;
    const int64_t column_words =
        ceil_div(block_depth_ * layout.panel_words, layout.unit * kernel_.panel_width);
    // Nothing hides the fetch of a step's first block. Few rows stay in L2 however narrow the
    // blocks are, so they take narrow ones.
    const int64_t words =
        packs_rows() ? l2_floats() / 4 : std::min(l2_floats() / 4, shape_.rows * column_words);
    return std::max<int64_t>(words / column_words / unit, 1) * unit;
  }

  double row_cycles(int64_t rows, int64_t columns) const {
    const double words = real(rows * row_words_);
    if (copies_) return real(rows) * copy_cycles_;
    if (rows * row_words_ <= l2_floats() / 2) return words * kReadCycles / 4;
    const bool block_stays = rows * kernel_.layout.row_size(block_depth_) <= l2_floats() / 2;
    return words * kReadCycles * (block_stays ? 1 : real(ceil_div(columns, block_columns_)));
  }

  double weight_cycles(int64_t columns) const {
    const double column_words = real(kernel_.panel_stride) / real(kernel_.panel_width);
    const double each = shape_.b ? kPackCycles : kernel_.costs.read_cycles;
    const double cycles = real(columns) * column_words * each;
    if (packs_rows()) return cycles + real(shape_.depth) * kRunCycles;
    // A block prefetches no more panels than it has, so a narrow last one leaves part of the next
    // out.
    const int64_t width = round_up(columns, kernel_.panel_width);
    if (width <= block_columns_) return cycles;
    return cycles + real(round_up(width, block_columns_) - width) * column_words * kWaitCycles;
  }

  double spilled_cycles(int64_t rows, int64_t columns) const {
    const int64_t results = shape_.rereads_results ? rows * columns * kernel_.element_words : 0;
    if (kernel_.wants_blocks) {
      const int64_t copied = copies_ ? rows * kernel_.layout.row_size(block_depth_) : 0;
      return spill_cycles(results + copied) * real(ceil_div(shape_.depth + 1, block_depth_));
    }
    // The rows are read again for each panel.
    return spill_cycles(rows * row_words_) * real(columns) / real(kernel_.panel_width) +
           spill_cycles(rows * row_words_ + results);
  }

  double tile_cycles(int64_t rows, int64_t columns) const {
    const MicrokernelCosts& costs = kernel_.costs;
    const double multiplied = real(std::max(round_up(rows, costs.row_unit), costs.least_rows));
    const double cycles =
        costs.tile_cycles + multiplied * real(columns) * real(shape_.depth + 1) / costs.rate +
        row_cycles(rows, columns) + weight_cycles(columns) + spilled_cycles(rows, columns);
    if (threads_ == 1 || costs.unsteadiness == 0) return cycles;
    // The more of a thread's work is in one tile, the less of it another can take over.
    const double share = real(rows) * real(columns) / (real(shape_.rows) * real(shape_.columns));
    return cycles * (1 + costs.unsteadiness * std::min(1.0, threads_ * share));
  }

  const GemmShape& shape_;
  const Microkernel& kernel_;
  int threads_;
  int64_t block_depth_;
  int64_t block_columns_;
  int64_t row_words_;
  double copy_cycles_;
  bool copies_;
};

}  // namespace

Tiling choose_tiling(const GemmShape& shape, const Rows& rows, const Microkernel& kernel,
                     int threads) {
  return CostModel(shape, rows, kernel, threads).choose();
}

}  // namespace fusee::detail::cpu
