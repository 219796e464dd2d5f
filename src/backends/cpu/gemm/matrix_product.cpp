#include "backends/cpu/gemm/matrix_product.h"

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/machine/cache_model.h"
#include "backends/cpu/steps/ranges.h"

namespace fusee::detail::cpu {
namespace {

// Rough cycles.
constexpr double kRoundCycles = 0.4;  // for each activation
constexpr double kReadCycles = 0.4;   // for each word of the weights, mostly prefetched
constexpr double kTileCycles = 2000;

class Tiles {
 public:
  explicit Tiles(const NarrowProduct& product)
      : p_(product),
        family_(matrix_kernels(p_.isa)),
        width_(kernels<NarrowGemmKernels>(p_.isa).panel_width),
        columns_(p_.result.shape.back()),
        rows_(p_.result.numel() / columns_),
        depth_(p_.input.shape[1]) {
    if (p_.patches) {
      for (const WindowAxis& axis : p_.patches->axes) depth_ *= axis.taps;
    }
    static_assert(kLineFloats == kAmxWords);
    words_ = ceil_div(depth_, p_.rounding ? kAmxBytes : kAmxBytes / 2) * kAmxWords;
    stride_ = staggered(p_.rounding ? kAmxWords + 2 * words_ : words_);
  }

  void emit(Planner& planner) {
    if (p_.patches) p_.input = planner.dense(p_.input);
    const TileGrid grid({.matrices = 1,
                         .rows = rows_,
                         .columns = columns_,
                         .column_unit = width_,
                         .threads = planner.threads(),
                         .cycles = [&](int64_t m, int64_t n) {
                           return tile_cycles(m, n) * lag(m * n, planner.threads());
                         }});
    // Tiles that share rows have them rounded once, beforehand.
    if (grid.max_columns() < columns_) emit_rounding(planner);
    planner.emit(
        {.kernel = cat(p_.patches ? "conv " : "", "gemm ", format_name(), p_.arithmetic.suffix),
         .tiles = grid.size(),
         .scratch_bytes = 4 * (panel_floats() + patch_floats() + record_floats() +
                               (rounded_ ? 0 : grid.max_rows() * stride_)),
         .flops = 2.0 * p_.result.numel() * static_cast<double>(depth_),
         .bytes = static_cast<double>(p_.weights->panels.bytes() + p_.input.bytes() +
                                      p_.result.bytes()) +
                  p_.finish.operand_bytes(),
         .run = [*this, grid](const Frame& frame, int64_t tile, std::byte* scratch) {
           run(frame, grid[tile], reinterpret_cast<float*>(scratch));
         }});
  }

 private:
  bool is_int4() const { return p_.weights->format == WeightFormat::int4; }
  const char* format_name() const { return is_int4() ? "int4" : p_.rounding ? "int8" : "bfloat16"; }
  int64_t panel_floats() const { return is_int4() ? words_ * width_ : 0; }

  // Rounding reads each row twice, the second time from L1.
  int64_t rows_at_once() const {
    return std::clamp<int64_t>(cache_sizes().l1 / 8 / depth_, 1, kAmxRows);
  }

  int64_t patch_stride() const { return staggered(depth_ + width_); }
  int64_t patch_floats() const { return p_.patches ? rows_at_once() * patch_stride() : 0; }
  int64_t blocks() const { return ceil_div(depth_, kBlockDepth); }

  int64_t record_floats() const {
    return p_.rounding ? round_up(rows_at_once() * blocks() * kRecordWords, kLineFloats) : 0;
  }

  // AMX is up to four times slower on a core at some times than at others. The more of a thread's
  // work is in one tile, the less of it another can take over.
  double lag(int64_t results, int threads) const {
    const double share = static_cast<double>(results) / static_cast<double>(rows_ * columns_);
    return threads == 1 ? 1 : 1 + 0.25 * std::min(1.0, threads * share);
  }

  double tile_cycles(int64_t rows, int64_t columns) const {
    // Products of words in a cycle. AMX's peak is 256, of which it often gives a quarter.
    const bool is_amx = p_.arithmetic.unit != Unit::avx512_bf16;
    const double rate = is_amx ? 100 : 24;
    const auto m = static_cast<double>(is_amx ? round_up(rows, 2 * kAmxRows) : rows);
    const auto n = static_cast<double>(columns), words = static_cast<double>(words_);
    // The rows are read again for each panel, and the results by the rest of an epilogue.
    return kTileCycles + m * n * words / rate +
           ((is_int4() ? 2 : 1) * n + m / 2) * words * kReadCycles +
           spill_cycles(rows * words_) * n / static_cast<double>(width_) +
           spill_cycles(rows * (stride_ + (p_.finish.has_rest() ? columns : 0)));
  }

  int64_t float_stride() const { return p_.patches ? patch_stride() : p_.input.strides[0]; }

  // A few rows as floats. Patches are gathered in `scratch`.
  const float* find_floats(const Frame& frame, int64_t row, int64_t rows, float* scratch) const {
    const float* input = frame.at<float>(p_.input.ref);
    if (!p_.patches) return input + row * float_stride();
    kernels<PatchKernels>(p_.isa).gather(*p_.patches, {.input = input,
                                                       .row = row,
                                                       .rows = rows,
                                                       .column = 0,
                                                       .columns = depth_,
                                                       .out = scratch,
                                                       .out_stride = float_stride()});
    return scratch;
  }

  void round(const Frame& frame, int64_t row, int64_t end, float* rounded, float* scratch) const {
    const auto kernel = p_.rounding ? family_.round_bytes : family_.round_bfloat16;
    const float step = p_.rounding ? p_.rounding->step : 0;
    const int64_t most = rows_at_once();
    for (; row < end; row += most, rounded += most * stride_) {
      const int64_t rows = std::min(most, end - row);
      kernel({find_floats(frame, row, rows, scratch), float_stride(), rows, depth_, rounded,
              stride_, step});
    }
  }

  void emit_rounding(Planner& planner) {
    const View rounded = planner.temporary(f32, {rows_, stride_});
    rounded_ = rounded.ref;
    emit_ranges(planner,
                {.kernel = p_.rounding ? "round rows" : "round bfloat16",
                 .scratch_bytes = 4 * patch_floats(),
                 .bytes = static_cast<double>(p_.input.bytes() + rounded.bytes())},
                rows_, kRoundCycles * static_cast<double>(rows_ * depth_),
                [*this](const Frame& frame, int64_t begin, int64_t end, std::byte* scratch) {
                  round(frame, begin, end, frame.at<float>(*rounded_) + begin * stride_,
                        reinterpret_cast<float*>(scratch));
                });
  }

  GemmBlock block_of(const Frame& frame, const Region& region, const float* rows, int64_t stride,
                     int64_t depth) const {
    return {.rows = region.rows,
            .columns = region.columns,
            .depth = depth,
            .a = rows,
            .a_stride = stride,
            .b = p_.weights->panels.matrix(region.column / width_),
            .panel_stride = p_.weights->panels.stride(),
            .c = frame.at<float>(p_.result.ref) + region.row * columns_ + region.column,
            .c_stride = columns_,
            .finish = offset(p_.finish.in_registers(frame), region.row, region.column)};
  }

  // With the program's own rounding, for a few rows.
  void multiply_blocks(const Frame& frame, const Region& region, float* scratch) const {
    const IntegerKernels& integers = integer_kernels(p_.isa, p_.arithmetic.fallback);
    float* records = scratch + patch_floats();
    integers.round({.x = find_floats(frame, region.row, region.rows, scratch),
                    .x_stride = float_stride(),
                    .rows = region.rows,
                    .depth = depth_,
                    .records = records,
                    .format = p_.weights->format,
                    .total = p_.rounding->total});
    (is_int4() ? integers.multiply_int4 : integers.multiply_int8)(
        {.gemm = block_of(frame, region, records, blocks() * kRecordWords, blocks()),
         .scales = p_.weights->scales.data() + region.column});
  }

  void multiply_uneven_rows(const Frame& frame, const Region& region, const float* rounded,
                            float* scratch) const {
    const auto is_uneven = [&](int64_t i) {
      return i < region.rows && rounded[i * stride_ + kRowIsUneven] != 0;
    };
    const int64_t most = rows_at_once();
    Region part = region;
    for (int64_t i = 0; i < region.rows; i += std::max<int64_t>(part.rows, 1)) {
      part.row = region.row + i, part.rows = 0;
      while (part.rows < most && is_uneven(i + part.rows)) ++part.rows;
      if (part.rows > 0) multiply_blocks(frame, part, scratch);
    }
  }

  void run(const Frame& frame, const Region& region, float* panel) const {
    float* scratch = panel + panel_floats();
    float* rows = rounded_ ? frame.at<float>(*rounded_) + region.row * stride_
                           : scratch + patch_floats() + record_floats();
    if (!rounded_) round(frame, region.row, region.row + region.rows, rows, scratch);
    MatrixBlock block{};
    block.gemm = block_of(frame, region, rows, stride_, depth_);
    if (p_.rounding) {
      block.scales = p_.byte_columns->scales.data() + region.column;
      block.totals = p_.byte_columns->totals.data() + region.column;
      if (is_int4()) block.factors = p_.byte_columns->factors.data() + region.column;
      block.panel = panel;
      family_.multiply_bytes_amx(block);
      multiply_uneven_rows(frame, region, rows, scratch);
    } else {
      block.scales = p_.weights->scales.data() + region.column;
      (p_.arithmetic.unit == Unit::amx_bf16 ? family_.multiply_bfloat16_amx
                                            : family_.multiply_bfloat16)(block);
    }
    p_.finish.run_rest(frame, region);
  }

  NarrowProduct p_;
  const MatrixKernels& family_;
  int64_t width_;
  int64_t columns_;
  int64_t rows_;
  int64_t depth_;
  int64_t words_;               // Of a row, that are always multiplied.
  int64_t stride_;              // From one rounded row to the next.
  std::optional<Ref> rounded_;  // All the rows, if a task of its own rounds them.
};

}  // namespace

void emit_matrix_product(Planner& planner, const NarrowProduct& product) {
  Tiles(product).emit(planner);
}

}  // namespace fusee::detail::cpu
