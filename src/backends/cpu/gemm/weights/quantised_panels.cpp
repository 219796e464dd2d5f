#include "backends/cpu/gemm/weights/quantised_panels.h"

#include <cstring>

#include "core/checked.h"
#include "runtime/thread_pool.h"

namespace fusee::detail::cpu {
namespace {

using enum WeightFormat;

// The elements as [columns, channels, taps], or for int4, as dense bytes and scales.
struct Source {
  Tensor values;
  Tensor block_scales;
};

Source evaluate_source(const Constants& constants, const QuantisedWeight& weight) {
  const Tensor values = constants.evaluate(weight.values);
  if (weight.format == int4) return {values.dense(), constants.evaluate(weight.scale).dense()};
  return {values.rank() > 2 ? values.dense() : values};
}

constexpr uint32_t kOffsets = 0x80808080U;  // Of four int8 weights.

struct Layout {
  WeightFormat format;
  int64_t width;
  bool is_avx512;
  int64_t channels;
  int64_t taps;

  int64_t blocks() const { return ceil_div(channels, kBlockDepth); }

  bool pairs_depths() const { return format == bfloat16 && is_avx512; }

  int64_t words() const {
    const int64_t unit = is_avx512 ? kAmxWords : 1;
    if (format == int8) return round_up(taps * blocks() * kBlockDepth / 4, unit) * width;
    if (pairs_depths()) return round_up(ceil_div(channels, 2), unit) * width;
    return format == int4 ? blocks() * width * (kBlockDepth + 4) / 8 : channels * width / 2;
  }

  // Where a column's bfloat16 lies within a vector.
  int64_t half_at(int64_t lane) const { return lane % (width / 2) * 2 + lane / (width / 2); }

  void pack_halves(const Tensor& values, int64_t column, int64_t lane, std::byte* panel) const {
    const uint16_t* in = values.data<uint16_t>() + column * values.strides()[0];
    auto* out = reinterpret_cast<uint16_t*>(panel);
    const int64_t step = values.strides()[1];
    if (pairs_depths()) {
      for (int64_t k = 0; k < channels; ++k)
        out[(k & ~1) * width + 2 * lane + (k & 1)] = in[k * step];
      return;
    }
    out += format == float16 ? lane : half_at(lane);
    for (int64_t k = 0; k < channels; ++k) out[k * width] = in[k * step];
  }

  void pack_bytes(const Tensor& values, int64_t column, int64_t lane, std::byte* panel) const {
    const int64_t step = values.strides()[1], count = channels, stride = 4 * width;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const uint8_t* in = values.data<uint8_t>() + column * values.strides()[0] + tap;
      auto* out =
          reinterpret_cast<uint8_t*>(panel) + tap * blocks() * kBlockDepth * width + 4 * lane;
      int64_t k = 0;
      for (; k + 4 <= count; k += 4, out += stride) {
        const uint32_t word = (in[k * step] | in[(k + 1) * step] << 8 | in[(k + 2) * step] << 16 |
                               uint32_t{in[(k + 3) * step]} << 24) ^
                              kOffsets;
        std::memcpy(out, &word, sizeof word);
      }
      for (; k < count; ++k) out[k % 4] = in[k * step] ^ kOffsets;
    }
  }

  // A stored word holds eight depths in order. A packed one has the later four in its high nibbles.
  void pack_nibbles(const Source& source, int64_t column, int64_t lane, std::byte* panel) const {
    const auto one_to_a_byte = [](uint32_t four) {
      four = (four | four << 8) & 0x00FF00FF;
      return (four | four << 4) & 0x0F0F0F0F;
    };
    for (int64_t block = column * blocks(); block < (column + 1) * blocks(); ++block) {
      std::memcpy(panel + 2 * half_at(lane), source.block_scales.data<uint16_t>() + block, 2);
      panel += 2 * width;
      uint32_t in[4];
      std::memcpy(in, source.values.data<std::byte>() + block * sizeof in, sizeof in);
      for (const uint32_t word : in) {
        const uint32_t both = one_to_a_byte(word & 0xFFFF) | one_to_a_byte(word >> 16) << 4;
        std::memcpy(panel + 4 * lane, &both, sizeof both);
        panel += 4 * width;
      }
    }
  }

  void pack(const Source& source, int64_t column, int64_t lane, std::byte* panel) const {
    if (format == int4) return pack_nibbles(source, column, lane, panel);
    if (format == int8) return pack_bytes(source.values, column, lane, panel);
    pack_halves(source.values, column, lane, panel);
  }
};

std::vector<float> column_scales(const Constants& constants, const QuantisedWeight& weight,
                                 int64_t padded) {
  std::vector<float> scales(padded, 1);
  if (weight.format == int4) return scales;
  const Tensor factors = constants.evaluate(weight.scale).dense();
  const int64_t step = factors.numel() == 1 ? 0 : 1;
  for (int64_t i = 0; i < weight.columns; ++i) scales[i] = factors.data<float>()[i * step];
  return scales;
}

}  // namespace

QuantisedPanels pack_quantised(const Context& context, const QuantisedWeight& weight,
                               int64_t channels, int64_t taps) {
  const auto& family = kernels<QuantisedKernels>(context.isa);
  const int64_t width = family.panel_width;
  const Layout layout{weight.format, width, family.is_avx512, channels, taps};
  const Source source = evaluate_source(context.constants, weight);
  const int64_t count = ceil_div(weight.columns, width);
  const PackedWeights panels(count, layout.words());
  const int zero = weight.format == int8 ? 0x80 : 0;
  ParallelRegion(context.threads).for_each(count, 0, [&](int64_t index, std::byte*) {
    auto* panel = reinterpret_cast<std::byte*>(panels.matrix(index));
    std::memset(panel, zero, panels.stride() * sizeof(float));
    for (int64_t lane = 0; lane < std::min(width, weight.columns - index * width); ++lane) {
      layout.pack(source, index * width + lane, lane, panel);
    }
  });
  return {weight.format, panels, column_scales(context.constants, weight, count * width)};
}

}  // namespace fusee::detail::cpu
