#include "backends/cpu/gemm/inputs/bytes.h"

#include <cstring>

#include "backends/cpu/machine/cache_model.h"

namespace fusee::detail::cpu {
namespace {

// `nan` is the byte of a NaN, if the rows may hold one.
void write_flags(float* rows, int64_t stride, int64_t count, int64_t depth,
                 std::optional<uint8_t> nan) {
  for (int64_t row = 0; row < count; ++row, rows += stride) {
    rows[static_flag_at(depth)] = nan && std::memchr(rows, *nan, depth) != nullptr ? 1 : 0;
  }
}

class ByteRows final : public Rows {
 public:
  ByteRows(const Patches& patches, ByteInput input) : patches_(patches), input_(std::move(input)) {}

  int64_t scratch_words(int64_t rows, int64_t depth) const override { return rows * stride(depth); }

  double cycles(int64_t depth) const override {
    constexpr double kRunCycles = 15;
    return kRunCycles * static_cast<double>(patches_.axes[0].taps * patches_.axes[1].taps) +
           static_cast<double>(depth) / 4 * kGatherCycles;
  }

  void read(const float* input, const RowRange& range, float* scratch,
            GemmBlock& block) const override {
    block.a = scratch;
    block.a_stride = stride(range.depth);
    const auto& [d, h, w] = patches_.axes;
    const int64_t padded = round_up(range.depth, kStaticBlock);
    std::optional<uint8_t> nan;
    if (input_.quantiser) nan = input_.quantiser->nan();
    int64_t line = range.row / w.output, x = range.row % w.output;
    for (int64_t row = 0; row < range.rows; ++line, x = 0) {
      const int64_t y = line % h.output, z = line / h.output % d.output;
      const int64_t image = line / h.output / d.output;
      for (; x < w.output && row < range.rows; ++x, ++row, scratch += block.a_stride) {
        auto* out = reinterpret_cast<uint8_t*>(scratch);
        gather(reinterpret_cast<const uint8_t*>(input), image, {z, y, x}, out);
        for (int64_t i = 0; input_.shift != 0 && i < padded; i += kStaticBlock) {
          for (uint8_t& byte : std::span<uint8_t, kStaticBlock>(out + i, kStaticBlock))
            byte += input_.shift;
        }
        if (padded > range.depth) std::memset(out + range.depth, 0, padded - range.depth);
        write_flags(scratch, 0, 1, range.depth, nan);
      }
    }
  }

 private:
  static int64_t stride(int64_t depth) { return staggered(kStaticLayout.row_size(depth)); }

  // Where a window's tap lies in the input, or -1 in the padding.
  static int64_t position(const WindowAxis& axis, int64_t window, int64_t tap) {
    const int64_t at = window * axis.stride + tap * axis.dilation - axis.padding;
    return at >= 0 && at < axis.input ? at : -1;
  }

  void gather(const uint8_t* input, int64_t image, const std::array<int64_t, 3>& window,
              uint8_t* out) const {
    const auto& [d, h, w] = patches_.axes;
    const int64_t channels = patches_.channels, run = w.taps * channels;
    const int64_t left = position(w, window[2], 0);
    const bool is_one_run = w.dilation == 1 && left >= 0 && left + w.taps <= w.input;
    for (int64_t i = 0; i < d.taps; ++i) {
      const int64_t z = position(d, window[0], i);
      for (int64_t j = 0; j < h.taps; ++j, out += run) {
        const int64_t y = position(h, window[1], j);
        if (z < 0 || y < 0) {
          std::memset(out, input_.padding, run);
          continue;
        }
        const uint8_t* line = input + ((image * d.input + z) * h.input + y) * w.input * channels;
        if (is_one_run) {
          std::memcpy(out, line + left * channels, run);
          continue;
        }
        for (int64_t k = 0; k < w.taps; ++k) {
          if (const int64_t x = position(w, window[2], k); x >= 0) {
            std::memcpy(out + k * channels, line + x * channels, channels);
          } else {
            std::memset(out + k * channels, input_.padding, channels);
          }
        }
      }
    }
  }

  Patches patches_;
  ByteInput input_;
};

}  // namespace

RowEncoding quantising(std::shared_ptr<const Quantiser> quantiser) {
  return {.name = "quantise",
          .cycles = Quantiser::kCycles,
          .encode = [quantiser = std::move(quantiser)](const EncodingBlock& block) {
            const bool has_nan = quantiser->run({.x = block.x,
                                                 .x_stride = block.x_stride,
                                                 .rows = block.rows,
                                                 .channels = block.depth,
                                                 .bytes = reinterpret_cast<uint8_t*>(block.out),
                                                 .byte_stride = 4 * block.out_stride,
                                                 .fills_runs = true});
            write_flags(block.out, block.out_stride, block.rows, block.depth,
                        has_nan ? std::optional(quantiser->nan()) : std::nullopt);
          }};
}

RowsPtr byte_rows(const Patches& patches, const ByteInput& input) {
  return std::make_shared<ByteRows>(patches, input);
}

}  // namespace fusee::detail::cpu
