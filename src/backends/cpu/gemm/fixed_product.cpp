#include "backends/cpu/gemm/fixed_product.h"

#include <cstring>
#include <limits>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/kernels/static_int8.h"
#include "backends/cpu/machine/cache_model.h"
#include "backends/cpu/steps/ranges.h"

namespace fusee::detail::cpu {
namespace {

// Rough cycles.
constexpr double kRoundCycles = 0.25;  // for each activation
constexpr double kReadCycles = 0.15;   // for each word of the weights, mostly prefetched
constexpr double kRowCycles = 6;       // to find a window, and again for each tap
constexpr double kTileCycles = 500;

// An axis of the image of bytes, which holds the padding too. Under a single tap it leaves out the
// pixels that the stride skips.
struct ImageAxis {
  ImageAxis() = default;
  explicit ImageAxis(const WindowAxis& axis)
      : skip(axis.taps == 1 ? axis.stride : 1),
        stride(axis.stride / skip),
        size((axis.output - 1) * stride + (axis.taps - 1) * axis.dilation + 1),
        first(std::min(size, ceil_div(axis.padding, skip))),
        end(std::clamp(ceil_div(axis.padding + axis.input, skip), first, size)),
        padding(axis.padding) {}

  bool holds_input(int64_t at) const { return at >= first && at < end; }
  int64_t source(int64_t at) const { return at * skip - padding; }

  int64_t skip = 1;
  int64_t stride = 1;  // From one window to the next.
  int64_t size = 1;
  int64_t first = 0;  // Of the pixels that are not padding.
  int64_t end = 1;
  int64_t padding = 0;
};

class Tiles {
 public:
  Tiles(Planner& planner, const FixedProduct& product)
      : p_(product),
        family_(kernels<FixedConvKernels>(p_.isa)),
        columns_(p_.result.shape.back()),
        rows_(p_.result.numel() / columns_),
        arithmetic_(choose_arithmetic(p_.isa, p_.offer, rows_)),
        channel_bytes_(round_up(p_.patches.channels, kBlockDepth)),
        pixel_bytes_(has_paired_blocks() ? 4 * staggered(channel_bytes_ / 4) : channel_bytes_),
        pixels_(p_.result.shape[0]) {
    for (int i = 0; i < 3; ++i) {
      const WindowAxis& window = p_.patches.axes[i];
      axes_[i] = ImageAxis(window);
      pixels_ = checked_mul(pixels_, axes_[i].size);
      std::vector<int64_t> taps;
      for (const int64_t outer : taps_) {
        for (int64_t tap = 0; tap < window.taps; ++tap) {
          taps.push_back(outer * axes_[i].size + tap * window.dilation);
        }
      }
      taps_ = std::move(taps);
    }
    // These hold the sizes to their limits, and so come before more arithmetic.
    marks_ = planner.temporary(u8, {pixels_}).ref;
    const int64_t overrun = uses_amx() ? kAmxRows * window_spacing() : 0;
    bytes_ = planner.temporary(u8, {pixels_ + overrun, pixel_bytes_}).ref;
    for (const int64_t tap : taps_) {
      for (int64_t channel = 0; channel < channel_bytes_; channel += kFixedDepth) {
        offsets_.push_back(tap * pixel_bytes_ + channel);
      }
    }
  }

  void emit_rounding(Planner& planner) const {
    const double read = std::min(static_cast<double>(p_.input.numel()), image_bytes());
    emit_ranges(planner, {.kernel = "round fixed", .bytes = 4 * read + image_bytes()}, pixels_,
                kRoundCycles * read,
                [*this](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                  while (begin < end) begin = round_run(frame, begin, end);
                });
  }

  void emit_products(Planner& planner) const {
    const TileGrid grid({.matrices = 1,
                         .rows = rows_,
                         .columns = columns_,
                         .column_unit = family_.panel_width,
                         .threads = planner.threads(),
                         .cycles = [&](int64_t m, int64_t n) { return tile_cycles(m, n); }});
    const int64_t depth = std::ssize(taps_) * p_.patches.channels;
    planner.emit(
        {.kernel = "conv int8 fixed" + arithmetic_.suffix,
         .tiles = grid.size(),
         .scratch_bytes = grid.max_rows() * int64_t{sizeof(uint8_t*) + sizeof(float) + 1},
         .flops = 2.0 * p_.result.numel() * static_cast<double>(depth),
         .bytes = static_cast<double>(p_.filters->packed.panels.bytes() + p_.result.bytes()) +
                  image_bytes() + p_.epilogue.operand_bytes(),
         .run = [*this, grid](const Frame& frame, int64_t tile, std::byte* scratch) {
           multiply(frame, grid[tile], scratch);
         }});
  }

 private:
  bool uses_amx() const { return arithmetic_.unit == Unit::amx_int8; }

  bool has_paired_blocks() const { return uses_amx() && channel_bytes_ % kAmxBytes == 0; }

  // In pixels. A stride that is never taken may be of any size.
  int64_t window_spacing() const { return p_.patches.axes[2].output > 1 ? axes_[2].stride : 1; }

  double image_bytes() const { return static_cast<double>(pixels_ * pixel_bytes_); }

  double tile_cycles(int64_t rows, int64_t columns) const {
    const auto m = static_cast<double>(rows), n = static_cast<double>(columns);
    const auto width = static_cast<double>(family_.panel_width);
    const auto depth = static_cast<double>(offsets_.size() * kFixedDepth);
    const int64_t words = rows * pixel_bytes_ / 4;
    const double row_cycles = uses_amx() ? std::max(m, 16.0) / 12 : std::max(m, 3.0) / 2.6;
    // The bytes are read again for each panel, and the results by the rest of an epilogue.
    return kTileCycles + row_cycles * n * depth / width +
           (n * depth / 4 + static_cast<double>(words)) * kReadCycles +
           m * (kRowCycles + static_cast<double>(taps_.size())) + spill_cycles(words) * n / width +
           (p_.epilogue.has_rest() ? spill_cycles(words + rows * columns) : 0);
  }

  // Writes pixels of one line that are all padding or all input, and gives the next.
  int64_t round_run(const Frame& frame, int64_t pixel, int64_t end) const {
    const auto& [d, h, w] = axes_;
    const int64_t x = pixel % w.size, line = pixel / w.size;
    const int64_t y = line % h.size, z = line / h.size % d.size, image = line / h.size / d.size;
    const bool inside = d.holds_input(z) && h.holds_input(y) && w.holds_input(x);
    const int64_t stop = inside ? w.end : x < w.first ? w.first : w.size;
    const int64_t count = std::min(stop - x, end - pixel);
    uint8_t* bytes = frame.at<uint8_t>(bytes_) + pixel * pixel_bytes_;
    uint8_t* marks = frame.at<uint8_t>(marks_) + pixel;
    if (!inside) {
      const auto zero = static_cast<int>(-p_.steps->low);
      std::memset(bytes, zero, count * pixel_bytes_);
      std::memset(marks, kFixedDepth / 2 * zero * zero > p_.filters->quiet ? kLoud : 0, count);
      return pixel + count;
    }
    const WindowAxis* input = p_.patches.axes;
    const int64_t from = (image * input[0].input + d.source(z)) * input[1].input + h.source(y);
    const int64_t channels = p_.patches.channels;
    family_.round(
        {.x = frame.at<float>(p_.input.ref) + (from * input[2].input + w.source(x)) * channels,
         .x_stride = w.skip * channels,
         .pixels = count,
         .channels = channels,
         .factors = p_.steps->factors.data(),
         .low = p_.steps->low,
         .high = p_.steps->high,
         .bytes = bytes,
         .byte_stride = pixel_bytes_,
         .quiet = arithmetic_.unit == Unit::plain ? p_.filters->quiet : kNeverLoud,
         .marks = marks});
    return pixel + count;
  }

  void find_windows(const Frame& frame, const Region& region, const uint8_t** windows,
                    float* poison, uint8_t* row_marks) const {
    const auto& [d, h, w] = axes_;
    const WindowAxis* result = p_.patches.axes;
    const uint8_t *bytes = frame.at<uint8_t>(bytes_), *marks = frame.at<uint8_t>(marks_);
    int64_t line = region.row / result[2].output, x = region.row % result[2].output;
    for (int64_t row = 0; row < region.rows; ++line, x = 0) {
      const int64_t y = line % result[1].output, plane = line / result[1].output;
      const int64_t z = plane % result[0].output, image = plane / result[0].output;
      const int64_t start = ((image * d.size + z * d.stride) * h.size + y * h.stride) * w.size;
      for (; x < result[2].output && row < region.rows; ++x, ++row) {
        const int64_t pixel = start + x * w.stride;
        uint8_t any = 0;
        for (const int64_t tap : taps_) any |= marks[pixel + tap];
        windows[row] = bytes + pixel * pixel_bytes_;
        row_marks[row] = any;
        poison[row] = (any & kHasNan) == 0 ? 0 : std::numeric_limits<float>::quiet_NaN();
      }
    }
  }

  void multiply(const Frame& frame, const Region& region, std::byte* scratch) const {
    auto* windows = reinterpret_cast<const uint8_t**>(scratch);
    auto* poison = reinterpret_cast<float*>(windows + region.rows);
    auto* marks = reinterpret_cast<uint8_t*>(poison + region.rows);
    find_windows(frame, region, windows, poison, marks);
    const PackedWeights& panels = p_.filters->packed.panels;
    const FixedBlock block{
        .gemm = {.rows = region.rows,
                 .columns = region.columns,
                 .depth = std::ssize(offsets_),
                 .b = panels.matrix(region.column / family_.panel_width),
                 .panel_stride = panels.stride(),
                 .c = frame.at<float>(p_.result.ref) + region.row * columns_ + region.column,
                 .c_stride = columns_,
                 .epilogue = offset(p_.epilogue.in_registers(frame), region.row, region.column)},
        .windows = windows,
        .offsets = offsets_.data(),
        .scales = p_.filters->packed.scales.data() + region.column,
        .starts = p_.filters->starts.data() + region.column,
        .poison = poison,
        .marks = marks};
    if (uses_amx()) {
      amx_kernels(p_.isa).multiply_fixed_amx(
          block, {window_spacing() * pixel_bytes_, has_paired_blocks()});
    } else {
      (arithmetic_.unit == Unit::vnni ? family_.multiply_vnni : family_.multiply)(block);
    }
    p_.epilogue.run_rest(frame, region);
  }

  FixedProduct p_;
  const FixedConvKernels& family_;
  int64_t columns_;
  int64_t rows_;
  Arithmetic arithmetic_;
  int64_t channel_bytes_;
  int64_t pixel_bytes_;
  int64_t pixels_;  // Of the image of bytes.
  ImageAxis axes_[3];
  std::vector<int64_t> taps_ = {0};  // In pixels, from a window's first.
  std::vector<int64_t> offsets_;
  Ref bytes_;
  Ref marks_;
};

}  // namespace

void emit_product(Planner& planner, const FixedProduct& product) {
  const Tiles tiles(planner, product);
  tiles.emit_rounding(planner);
  tiles.emit_products(planner);
}

}  // namespace fusee::detail::cpu
