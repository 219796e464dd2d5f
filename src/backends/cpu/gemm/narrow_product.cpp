#include "backends/cpu/gemm/narrow_product.h"

#include <array>
#include <cstdlib>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/machine/cache_model.h"
#include "backends/cpu/steps/ranges.h"

namespace fusee::detail::cpu {
namespace {

// Rough cycles.
constexpr double kRoundCycles = 0.9;    // for each activation
constexpr double kGatherCycles = 0.25;  // for each word of a patch
constexpr double kReadCycles = 0.15;    // for each word of the weights, mostly prefetched
constexpr double kTileCycles = 500;
// In place of those two, where few rows hide no wait for memory.
constexpr double kWaitCycles = 0.5;
constexpr double kStartCycles = 4000;

constexpr const char* kFormatNames[] = {"bfloat16", "float16", "int8", "int4"};

class Tiles {
 public:
  explicit Tiles(const NarrowProduct& product)
      : p_(product),
        family_(kernels<NarrowGemmKernels>(p_.isa)),
        integers_(integer_kernels(p_.isa, p_.arithmetic.unit)),
        columns_(p_.result.shape.back()),
        rows_(p_.result.numel() / columns_),
        channels_(p_.input.shape[1]),
        split_(p_.rounding && p_.rounding->step != 0),
        pixel_words_(p_.rounding
                         ? ceil_div(channels_, kBlockDepth) * kRecordWords * (split_ ? 2 : 1)
                         : channels_) {
    if (!p_.patches) return;
    // To the kernel that gathers patches, a pixel's records are just so many channels.
    p_.patches->channels = p_.patches->pixel_stride = pixel_words_;
    for (const WindowAxis& axis : p_.patches->axes) taps_ *= axis.taps;
  }

  void emit(Planner& planner) {
    const TileGrid grid({.matrices = 1,
                         .rows = rows_,
                         .columns = columns_,
                         .column_unit = family_.panel_width,
                         .threads = planner.threads(),
                         .cycles = [&](int64_t m, int64_t n) { return tile_cycles(m, n); }});
    // Tiles that share many rows have them rounded once, beforehand.
    const bool shared = grid.max_columns() < columns_ && rows_ > kFewRows;
    if (p_.rounding && (p_.patches || shared)) emit_rounding(planner);
    const bool copies = p_.patches || (p_.rounding && !records_);
    const auto weight_bytes = static_cast<double>(p_.weights->panels.bytes());
    planner.emit(
        {.kernel = cat(p_.patches ? "conv " : "", "gemm ",
                       kFormatNames[static_cast<int>(p_.weights->format)], p_.arithmetic.suffix),
         .tiles = grid.size(),
         .scratch_bytes = copies ? grid.max_rows() * patch_stride() * 4 : 0,
         .flops = 2.0 * p_.result.numel() * static_cast<double>(taps_ * channels_),
         .bytes = weight_bytes + static_cast<double>(p_.input.bytes() + p_.result.bytes()) +
                  p_.finish.operand_bytes(),
         .run = [*this, grid](const Frame& frame, int64_t tile, std::byte* scratch) {
           run(frame, grid[tile], reinterpret_cast<float*>(scratch));
         }});
  }

 private:
  static constexpr int64_t kFewRows = 4;

  int64_t row_words() const { return taps_ * pixel_words_; }
  int64_t patch_stride() const { return staggered(row_words() + family_.panel_width); }

  double tile_cycles(int64_t rows, int64_t columns) const {
    const auto m = static_cast<double>(rows), n = static_cast<double>(columns);
    const auto width = static_cast<double>(family_.panel_width);
    const double rate = width * (!p_.rounding ? 1 : split_ ? 1.4 : 2.8);
    const bool waits = rows_ <= kFewRows;
    double cycles = (waits ? kStartCycles : kTileCycles) +
                    std::max(m, 3.0) * n * static_cast<double>(taps_ * channels_) / rate +
                    n / width * static_cast<double>(p_.weights->panels.stride()) *
                        (waits ? kWaitCycles : kReadCycles);
    cycles += m * static_cast<double>(row_words()) * (p_.patches ? kGatherCycles : kReadCycles / 2);
    if (p_.rounding && rows_ <= kFewRows)
      cycles += m * static_cast<double>(channels_) * kRoundCycles;
    // The rows are read again for each panel, and the results by the epilogue.
    return cycles + spill_cycles(rows * row_words()) * n / width +
           spill_cycles(rows * (row_words() + columns));
  }

  void round(const Frame& frame, int64_t row, int64_t rows, float* records) const {
    integers_.round({.x = frame.at<float>(p_.input.ref) + row * p_.input.strides[0],
                     .x_stride = p_.input.strides[0],
                     .rows = rows,
                     .depth = channels_,
                     .records = records,
                     .format = p_.weights->format,
                     .total = p_.rounding->total,
                     .step = p_.rounding->step});
  }

  void emit_rounding(Planner& planner) {
    const View records = planner.temporary(f32, {p_.input.shape[0], pixel_words_});
    records_ = records.ref;
    emit_ranges(planner,
                {.kernel = "round blocks",
                 .bytes = static_cast<double>(p_.input.bytes() + records.bytes())},
                p_.input.shape[0], kRoundCycles * static_cast<double>(p_.input.numel()),
                [*this](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                  round(frame, begin, end - begin,
                        frame.at<float>(*records_) + begin * pixel_words_);
                });
  }

  // Points the block at the region's rows, which may take making them in `scratch`.
  void find_rows(const Frame& frame, const Region& region, float* scratch, GemmBlock& block) const {
    block.a = scratch;
    block.a_stride = p_.rounding ? pixel_words_ : p_.input.strides[0];
    if (p_.patches) {
      block.a_stride = patch_stride();
      kernels<PatchKernels>(p_.isa).gather(*p_.patches, {.input = frame.at<float>(*records_),
                                                         .row = region.row,
                                                         .rows = region.rows,
                                                         .column = 0,
                                                         .columns = row_words(),
                                                         .out = scratch,
                                                         .out_stride = block.a_stride});
    } else if (p_.rounding && !records_) {
      round(frame, region.row, region.rows, scratch);
    } else {
      block.a = frame.at<float>(records_.value_or(p_.input.ref)) + region.row * block.a_stride;
    }
  }

  void run(const Frame& frame, const Region& region, float* scratch) const {
    const PackedWeights& panels = p_.weights->panels;
    NarrowBlock block{
        .gemm = {.rows = region.rows,
                 .columns = region.columns,
                 .depth = p_.rounding ? row_words() / kRecordWords : channels_,
                 .b = panels.matrix(region.column / family_.panel_width),
                 .panel_stride = panels.stride(),
                 .c = frame.at<float>(p_.result.ref) + region.row * columns_ + region.column,
                 .c_stride = columns_,
                 .finish = offset(p_.finish.in_registers(frame), region.row, region.column)},
        .scales = p_.weights->scales.data() + region.column,
        .split = split_};
    find_rows(frame, region, scratch, block.gemm);
    const std::array by_format{family_.multiply_bfloat16, family_.multiply_float16,
                               integers_.multiply_int8, integers_.multiply_int4};
    by_format[static_cast<int>(p_.weights->format)](block);
    p_.finish.run_rest(frame, region);
  }

  NarrowProduct p_;
  const NarrowGemmKernels& family_;
  const IntegerKernels& integers_;
  int64_t columns_;
  int64_t rows_;
  int64_t channels_;
  bool split_;
  int64_t pixel_words_;
  int64_t taps_ = 1;
  std::optional<Ref> records_;  // Of the whole input, if a task of its own rounds it.
};

}  // namespace

void emit_product(Planner& planner, const NarrowProduct& product) { Tiles(product).emit(planner); }

}  // namespace fusee::detail::cpu
