#include "backends/cpu/narrow/unit_check.h"

#include <bit>
#include <vector>

namespace fusee::detail::cpu {
namespace {

// The last panel and the last of an odd number of blocks are partly empty.
constexpr int64_t kColumns = 55;
constexpr int64_t kPaddedColumns = 64;
constexpr int64_t kDepth = 71;
constexpr int64_t kBlocks = 3;
constexpr int64_t kWords = 3 * kAmxWords;  // Enough for any form of a row or a column.

using Floats = std::vector<float>;

// Words with no pattern that a mistake in a layout could share.
Floats noise(int64_t count, float (*word)(uint32_t)) {
  Floats words(count);
  uint64_t state = count;
  for (float& next : words) {
    state = state * 6364136223846793005 + 1442695040888963407;
    next = word(static_cast<uint32_t>(state >> 32));
  }
  return words;
}

float bytes(uint32_t bits) { return std::bit_cast<float>(bits); }

// One byte of each pair is negative and the other is not, so no pair totals more than 128.
float opposed_bytes(uint32_t bits) { return bytes((bits & 0xFF7F7FFF) | 0x80000080); }

// Sums of their products are exact in any order.
float whole_number(uint32_t bits) { return static_cast<float>(bits % 255) - 127; }

float bfloat16_pair(uint32_t bits) {
  return bytes(std::bit_cast<uint32_t>(whole_number(bits)) |
               std::bit_cast<uint32_t>(whole_number(bits >> 16)) >> 16);
}

class Trial {
 public:
  Trial(Isa isa, int64_t rows) : isa_(isa), rows_(rows) {}

  Floats product(Unit unit, WeightFormat format) const {
    const Floats panels =
        noise(kPaddedColumns * kWords, format == WeightFormat::int8 ? bytes : bfloat16_pair);
    const Floats x = noise(rows_ * kDepth, whole_number);
    Floats rounded(rows_ * kWords), result(rows_ * kColumns);
    GemmBlock g = block(panels, result);
    g.a = rounded.data();
    if (format != WeightFormat::bfloat16) {
      integer_kernels(isa_, unit)
          .round({x.data(), kDepth, rows_, kDepth, rounded.data(), format, kLargestInt8Total, 0});
      g.a_stride = kBlocks * kRecordWords;
    } else if (unit == Unit::plain) {
      g.a = x.data(), g.a_stride = g.depth = kDepth;
    } else {
      matrix_kernels(isa_).round_bfloat16(
          {x.data(), kDepth, rows_, kDepth, rounded.data(), kWords});
      g.a_stride = kWords, g.depth = kDepth;
    }
    narrow_kernel(isa_, unit, format)({g, scales_.data(), false});
    return result;
  }

  Floats convolution(Unit unit) const {
    const Floats panels = noise(kPaddedColumns * kWords, opposed_bytes);
    const Floats image = noise(rows_ + kWords, bytes), zeros(rows_ + kPaddedColumns);
    const std::vector<uint8_t> marks(rows_, kLoud);
    std::vector<const uint8_t*> windows(rows_);
    for (int64_t row = 0; row < rows_; ++row) {
      windows[row] = reinterpret_cast<const uint8_t*>(&image[row]);
    }
    const int64_t offsets[kBlocks] = {0, kFixedDepth, 3 * kFixedDepth};
    Floats patches(rows_ * kWords), result(rows_ * kColumns);
    const FixedBlock job{.gemm = block(panels, result),
                         .windows = windows.data(),
                         .offsets = offsets,
                         .scales = scales_.data(),
                         .starts = zeros.data(),
                         .poison = zeros.data(),
                         .marks = marks.data()};
    const auto& family = kernels<FixedConvKernels>(isa_);
    if (unit == Unit::amx_int8) {
      matrix_kernels(isa_).multiply_fixed_amx(job, patches.data(), kWords);
    } else {
      (unit == Unit::vnni ? family.multiply_vnni : family.multiply)(job);
    }
    return result;
  }

 private:
  GemmBlock block(const Floats& panels, Floats& result) const {
    return {.rows = rows_,
            .columns = kColumns,
            .depth = kBlocks,
            .b = panels.data(),
            .panel_stride = kWords * kernels<NarrowGemmKernels>(isa_).panel_width,
            .c = result.data(),
            .c_stride = kColumns};
  }

  Isa isa_;
  int64_t rows_;
  Floats scales_ = noise(kPaddedColumns, whole_number);
};

}  // namespace

bool passes_check(Isa isa, Unit unit, int64_t rows) {
  const Trial trial(isa, rows);
  const auto multiplies = [&](WeightFormat format) {
    return trial.product(unit, format) == trial.product(Unit::plain, format);
  };
  if (unit == Unit::avx512_bf16 || unit == Unit::amx_bf16)
    return multiplies(WeightFormat::bfloat16);
  return multiplies(WeightFormat::int8) && (unit != Unit::vnni || multiplies(WeightFormat::int4)) &&
         trial.convolution(unit) == trial.convolution(Unit::plain);
}

}  // namespace fusee::detail::cpu
