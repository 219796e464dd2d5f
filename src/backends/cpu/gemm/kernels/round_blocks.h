// Turns activations into the records that integer products read. Each lane takes a block of its
// own, so no sum runs across lanes and every instruction set rounds alike.
#pragma once

#include "backends/cpu/gemm/kernels/quantised.h"
#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

using Blocks = Vec[kBlockDepth];

// The first `count` lanes take the blocks from `row` and `column` on, which move past them.
FUSEE_INLINE void load_blocks(const EncodingBlock& job, int64_t& row, int64_t& column, int count,
                              Blocks& x) {
  float padded[kLanes][kBlockDepth];
  const float* sources[kLanes] = {};
  for (int lane = 0; lane < count; ++lane) {
    sources[lane] = job.x + row * job.x_stride + column;
    if (const int64_t left = job.depth - column; left < kBlockDepth) {
      for (int k = 0; k < kBlockDepth; ++k) padded[lane][k] = k < left ? sources[lane][k] : 0;
      sources[lane] = padded[lane];
    }
    column += kBlockDepth;
    if (column >= job.depth) column = 0, ++row;
  }
  for (int lane = count; lane < kLanes; ++lane) sources[lane] = sources[0];
  for (int k = 0; k < kBlockDepth; k += kLanes) {
    Vec square[kLanes];
    FUSEE_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) square[lane] = load(sources[lane] + k);
    transpose(square);
    FUSEE_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) x[k + lane] = square[lane];
  }
}

FUSEE_INLINE Vec choose_scale(const Blocks& x, float total) {
  Vec peaks[2] = {zero(), zero()}, totals[2] = {zero(), zero()};
  for (int k = 0; k < kBlockDepth; k += 4) {
    FUSEE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Vec a = x[k + 2 * half], b = x[k + 2 * half + 1];
      peaks[half] = max(peaks[half], max(max(abs(a), abs(b)), abs(a + b)));
      totals[half] = totals[half] + (abs(a) + abs(b));
    }
  }
  const Vec scale =
      max(max(peaks[0], peaks[1]) / broadcast(127), max(totals[0], totals[1]) / broadcast(total));
  const Vec nan_unless_finite = totals[0] * zero() + totals[1] * zero();
  return max(scale, broadcast(0x1p-100F)) + nan_unless_finite;
}

// `whole(k)` gives each block's kth byte.
template <bool kVnni, class Whole>
FUSEE_INLINE void store_records(WeightFormat format, Vec scale, Whole whole, int count,
                                float* records) {
  float words[kRecordWords][kLanes];
  const IVec none = broadcast_int(0), half = broadcast_int(0xFFFF), byte = broadcast_int(0xFF);
  IVec low = none, high = none;
  for (int k = 0; k < kBlockDepth; k += 4) {
    const IVec a = whole(k), b = whole(k + 1), c = whole(k + 2), d = whole(k + 3);
    low = low - (a + b), high = high - (c + d);
    const IVec even = (a & byte) | shift_left<16>(c & byte);
    store(words[k / 4], from_bits(even | shift_left<8>((b & byte) | shift_left<16>(d))));
  }
  const auto offset = [&](IVec sum) {
    return format == WeightFormat::int8 ? shift_left<7>(sum) : shift_left<3>(sum);
  };
  store(words[kRecordScale], scale);
  store(
      words[kRecordStart],
      from_bits(kVnni ? offset(low + high) : (offset(low) & half) | shift_left<16>(offset(high))));
  for (int lane = 0; lane < count; ++lane, records += kRecordWords) {
    FUSEE_UNROLL
    for (int word = 0; word < kRecordWords; ++word) records[word] = words[word][lane];
  }
}

template <bool kVnni>
void round_blocks(const EncodingBlock& rows, const BlockRounding& rounding) {
  const EncodingBlock job = rows;  // A copy cannot alias the stores.
  const BlockRounding how = rounding;
  const int64_t blocks = job.rows * ((job.depth + kBlockDepth - 1) / kBlockDepth);
  for (int64_t first = 0, row = 0, column = 0; first < blocks; first += kLanes) {
    const int count = blocks - first < kLanes ? static_cast<int>(blocks - first) : kLanes;
    Blocks x;
    load_blocks(job, row, column, count, x);
    const Vec scale = choose_scale(x, how.total), inverse = broadcast(1) / scale;
    const auto whole = [&](int k) { return to_int(x[k] * inverse); };
    store_records<kVnni>(how.format, scale, whole, count, job.out + first * kRecordWords);
  }
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
