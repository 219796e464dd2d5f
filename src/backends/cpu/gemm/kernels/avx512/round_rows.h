// Turns activations into the rows that amx.h describes.
#pragma once

#include "backends/cpu/gemm/kernels/avx512/amx.h"
#include "backends/cpu/simd/amx.h"
#include "backends/cpu/simd/integers.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

static_assert(kLanes == kAmxWords);

constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t parts(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

// Calls `use(i, vectors)` for each run of N vectors of a row. Zeros fill up the last.
template <int N, class Use>
FUSEE_INLINE void for_each_run(const float* x, int64_t depth, const Use& use) {
  Vec run[N];
  int64_t i = 0;
  for (; depth >= N * kLanes; depth -= N * kLanes, x += N * kLanes, ++i) {
    FUSEE_UNROLL
    for (int v = 0; v < N; ++v) run[v] = load(x + v * kLanes);
    use(i, run);
  }
  if (depth == 0) return;
  FUSEE_UNROLL
  for (int v = 0; v < N; ++v) {
    const int count = smaller(depth, kLanes);
    run[v] = load_first(x, count);
    x += count, depth -= count;
  }
  use(i, run);
}

inline void round_bfloat16(const EncodingBlock& rounding) {
  const EncodingBlock job = rounding;  // A copy cannot alias the stores.
  for (int64_t row = 0; row < job.rows; ++row) {
    float* pairs = job.out + row * job.out_stride;
    for_each_run<2>(job.x + row * job.x_stride, job.depth,
                    [&](int64_t i, const Vec(&x)[2]) FUSEE_INLINE_LAMBDA {
                      store(pairs + i * kLanes, round_pairs(x[0], x[1]));
                    });
  }
}

// Gives each vector's result in a lane of its own.
template <class Combine>
FUSEE_INLINE Vec reduce_each(Vec (&rows)[kLanes], const Combine& combine) {
  transpose(rows);
  FUSEE_UNROLL
  for (int i = 1; i < kLanes; ++i) rows[i] = combine(rows[i], rows[i - 1]);
  return rows[kLanes - 1];
}

struct RowScales {
  float scale[kLanes];
  float inverse[kLanes];
  float base[kLanes];
  float span[kLanes];  // The steps from the least element to the largest, or to zero.
};

// For up to `kLanes` rows.
inline RowScales choose_scales(const EncodingBlock& job, int64_t first, int64_t count) {
  // Scaling each magnitude keeps the sum of finite ones finite.
  const auto blocks = static_cast<float>(parts(job.depth, kBlockDepth));
  const Vec share = broadcast(0.5F / kInt8Total / blocks);
  Vec lows[kLanes], highs[kLanes], means[kLanes];
  for (int row = 0; row < kLanes; ++row) {
    Vec low = zero(), high = zero(), even = zero(), odd = zero();
    for_each_run<4>(job.x + (first + smaller(row, count - 1)) * job.x_stride,
                    row < count ? job.depth : 0,
                    [&](int64_t, const Vec(&x)[4]) FUSEE_INLINE_LAMBDA {
                      low = min(low, min(min(x[0], x[1]), min(x[2], x[3])));
                      high = max(high, max(max(x[0], x[1]), max(x[2], x[3])));
                      even = fma(abs(x[2]), share, fma(abs(x[0]), share, even));
                      odd = fma(abs(x[3]), share, fma(abs(x[1]), share, odd));
                    });
    lows[row] = low, highs[row] = high, means[row] = even + odd;
  }
  const Vec low = reduce_each(lows, [](Vec a, Vec b) { return min(a, b); });
  const Vec high = reduce_each(highs, [](Vec a, Vec b) { return max(a, b); });
  const Vec mean = reduce_each(means, [](Vec a, Vec b) { return a + b; });
  const Vec of_one_byte = high / broadcast(254) - low / broadcast(254);
  const Vec of_two_bytes = max(max(high, -low) / broadcast(32000), broadcast(0x1p-100F));
  // NaN unless the row is finite.
  const Vec scale = max(min(of_one_byte, mean), of_two_bytes) + mean * zero();
  const Vec inverse = broadcast(1) / scale;
  const Vec least = round(low * inverse), most = round(high * inverse);
  RowScales scales;
  store(scales.scale, scale);
  store(scales.inverse, inverse);
  // Where a byte cannot span the row, it spans what lies around zero.
  store(scales.base, max(least, min(most - broadcast(255), broadcast(-128))));
  store(scales.span, most - least);
  return scales;
}

FUSEE_INLINE float offset_start(IVec sums) {
  uint32_t lanes[kLanes], total = 0;  // A row that is not finite gives any sums, which may wrap.
  __builtin_memcpy(lanes, &sums, sizeof lanes);
  for (const uint32_t lane : lanes) total += lane;
  return __builtin_bit_cast(float, 0 - 128 * total);
}

template <bool kHasHigh>
FUSEE_INLINE void round_row(const float* x, int64_t depth, Vec inverse, IVec base, float* row) {
  auto* low_bytes = reinterpret_cast<uint8_t*>(row + kAmxWords);
  uint8_t* high_bytes = low_bytes + parts(depth, kAmxBytes) * kAmxBytes;
  const IVec none = broadcast_int(0), byte = broadcast_int(0xFF);
  IVec low_sums = none, high_sums = none;
  uint64_t high_chunks = 0;
  for_each_run<4>(x, depth, [&](int64_t chunk, const Vec(&run)[4]) FUSEE_INLINE_LAMBDA {
    IVec low[4], high[4], used = none;
    FUSEE_UNROLL
    for (int v = 0; v < 4; ++v) {
      low[v] = to_int(run[v] * inverse) - base;
      if constexpr (kHasHigh) {
        high[v] = shift_right<8>(low[v]);
        high_sums = high_sums + high[v], used = used | high[v];
        low[v] = low[v] & byte, high[v] = high[v] & byte;
      }
      low_sums = low_sums + low[v];
    }
    store_bytes(low_bytes + chunk * kAmxBytes, low);
    if constexpr (kHasHigh) {
      store_bytes(high_bytes + chunk * kAmxBytes, high);
      high_chunks |= uint64_t{any(to_float(used) != zero())} << chunk % 64;
    } else {
      // Another row of its tile may need them.
      store(reinterpret_cast<float*>(high_bytes + chunk * kAmxBytes), zero());
    }
  });
  row[kRowLowStart] = offset_start(low_sums);
  row[kRowHighStart] = kHasHigh ? offset_start(high_sums) : 0;
  __builtin_memcpy(row + kRowHighChunks, &high_chunks, sizeof high_chunks);
}

// Whether some stretches of a row lie within a few steps of zero. It takes several elements that
// are not zero, for in a sparse row a stretch often has a lone small one.
inline bool is_uneven(const float* x, int64_t depth, float scale) {
  constexpr int kFewSteps = 4, kSeveral = 4;
  if (depth <= kBlockDepth) return false;
  const int64_t length = depth > 2 * kAmxBytes ? kAmxBytes : kBlockDepth;
  const Vec limit = broadcast(kFewSteps * scale);
  int faint = 0;
  for (int64_t start = 0; start < depth && faint < kSeveral; start += length) {
    const float* stretch = x + smaller(start, depth - length);
    int64_t k = 0;
    while (k < length && !any(abs(load(stretch + k)) > limit)) k += kLanes;
    if (k < length) continue;
    for (k = 0; k < length; ++k) faint += stretch[k] != 0 ? 1 : 0;
  }
  return faint >= kSeveral;
}

inline void round_bytes(const EncodingBlock& rounding) {
  const EncodingBlock job = rounding;  // A copy cannot alias the stores.
  for (int64_t first = 0; first < job.rows; first += kLanes) {
    const int64_t count = smaller(kLanes, job.rows - first);
    const RowScales scales = choose_scales(job, first, count);
    for (int i = 0; i < count; ++i) {
      const float* x = job.x + (first + i) * job.x_stride;
      float* row = job.out + (first + i) * job.out_stride;
      const Vec inverse = broadcast(scales.inverse[i]);
      const IVec base = to_int(broadcast(scales.base[i]));
      row[kRowScale] = scales.scale[i], row[kRowBase] = scales.base[i];
      row[kRowIsUneven] = is_uneven(x, job.depth, scales.scale[i]) ? 1 : 0;
      if (scales.span[i] <= 255) {
        round_row<false>(x, job.depth, inverse, base, row);
      } else {
        round_row<true>(x, job.depth, inverse, base, row);
      }
    }
  }
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
