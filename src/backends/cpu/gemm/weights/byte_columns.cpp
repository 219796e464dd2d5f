#include "backends/cpu/gemm/weights/byte_columns.h"

#include <bit>
#include <cstring>

#include "backends/cpu/gemm/weights/units.h"
#include "core/checked.h"
#include "runtime/thread_pool.h"

namespace fusee::detail::cpu {
namespace {

constexpr int kWidth = 2 * kAmxWords;

// Of a panel of int8.
void add_up_columns(const float* panel, int64_t words, float* totals) {
  uint32_t sums[kWidth] = {}, quads[kWidth];
  for (int64_t done = 0; done < words; done += kWidth) {
    std::memcpy(quads, panel + done, sizeof quads);
    for (int i = 0; i < kWidth; ++i) {
      const uint32_t pairs = (quads[i] & 0xFF00FF) + (quads[i] >> 8 & 0xFF00FF);
      sums[i] += (pairs & 0xFFFF) + (pairs >> 16) - 4 * 128;
    }
  }
  for (int i = 0; i < kWidth; ++i) totals[i] = static_cast<float>(static_cast<int32_t>(sums[i]));
}

// Of a panel of int4.
void choose_scales(const float* panel, int64_t words, float* scales, float* factors) {
  constexpr int kBlockWords = kWidth * (kBlockDepth + 4) / 8;
  uint16_t largest[kWidth] = {}, halves[kWidth];
  for (int64_t done = 0; done < words; done += kBlockWords) {
    std::memcpy(halves, panel + done, sizeof halves);
    for (int i = 0; i < kWidth; ++i)
      largest[i] = std::max<uint16_t>(largest[i], halves[i] & 0x7FFF);
  }
  for (int i = 0; i < kWidth; ++i) {
    const int column = i / 2 + i % 2 * kWidth / 2;
    const float block_scale = std::bit_cast<float>(uint32_t{largest[i]} << 16);
    const float scale = std::max(block_scale, 0x1p-100F) / kLargestBlockScale;
    scales[column] *= scale;
    factors[column] = 256 / scale;
  }
}

}  // namespace

std::vector<float> survey_columns(const Context& context, const QuantisedPanels& weights,
                                  int64_t depth) {
  const bool is_int4 = weights.format == WeightFormat::int4;
  const int64_t count = std::ssize(weights.scales), words = round_up(depth, kAmxBytes) / 4 * kWidth;
  std::vector<float> table = weights.scales;
  table.resize((is_int4 ? kTableFactors + 1 : kTableTotals + 1) * count);
  ParallelRegion(context.threads)
      .for_each(count / kWidth, is_int4 ? 4 * words : 0, [&](int64_t index, std::byte* scratch) {
        const float* panel = weights.panels.matrix(index);
        const int64_t first = index * kWidth;
        if (is_int4) {
          auto* bytes = reinterpret_cast<float*>(scratch);
          choose_scales(panel, weights.panels.stride(), &table[kTableScales * count + first],
                        &table[kTableFactors * count + first]);
          amx_kernels(context.isa)
              .widen_nibbles(panel, depth, &table[kTableFactors * count + first], bytes);
          panel = bytes;
        }
        add_up_columns(panel, words, &table[kTableTotals * count + first]);
      });
  return table;
}

}  // namespace fusee::detail::cpu
