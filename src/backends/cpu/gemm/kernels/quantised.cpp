#include "backends/cpu/gemm/kernels/quantised.h"

#include "backends/cpu/gemm/kernels/panel_order.h"
#include "backends/cpu/gemm/kernels/round_blocks.h"
#include "backends/cpu/simd/integers.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

using enum WeightFormat;

constexpr bool kIsAvx512 = kLanes == 16;

template <int R, int P>
FUSEE_INLINE void start(const GemmBlock& g, const Tile& tile, const float* (&a)[R],
                        Vec (&sums)[P][R][2]) {
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    a[r] = g.a + (tile.row + r) * g.a_stride;
    FUSEE_UNROLL
    for (int p = 0; p < P; ++p) sums[p][r][0] = sums[p][r][1] = zero();
  }
  prefetch_results<R>(g, tile);
}

template <int R>
[[gnu::noinline]] void scale_and_store(const GemmBlock& g, int64_t row, int64_t panel,
                                       const Vec (&sums)[R][2]) {
  const int64_t column = panel * kWidth;
  const Vec scales[2] = {load(g.table + column), load(g.table + column + kLanes)};
  Vec scaled[R][2];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    scaled[r][0] = sums[r][0] * scales[0], scaled[r][1] = sums[r][1] * scales[1];
  }
  apply_panel_epilogue(g, scaled, row, column);
}

template <WeightFormat kFormat>
FUSEE_INLINE void load_halves(const float* p, Vec (&wide)[2]) {
  if constexpr (kFormat == float16) {
    wide[0] = load_float16(p), wide[1] = load_float16(p + kLanes / 2);
  } else {
    const IVec both = bits(load(p));
    wide[0] = from_bits(shift_left<16>(both));
    wide[1] = from_bits(both & broadcast_int(-0x10000));
  }
}

// The weights of one depth. `p` is a vector further on for each.
template <WeightFormat kFormat>
FUSEE_INLINE void load_depth(const float* p, bool odd, Vec (&wide)[2]) {
  if constexpr (kFormat == bfloat16 && kIsAvx512) {
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v) {
      const IVec both = bits(load(p + (odd ? v - 1 : v) * kLanes));
      wide[v] = from_bits(odd ? both & broadcast_int(-0x10000) : shift_left<16>(both));
    }
  } else {
    load_halves<kFormat>(p, wide);
  }
}

template <WeightFormat kFormat, int R, int P>
FUSEE_INLINE void add_products(Vec (&sums)[P][R][2], const float* const (&a)[R], int64_t k,
                               bool odd, const float* b, int64_t spacing) {
  FUSEE_UNROLL
  for (int p = 0; p < P; ++p) {
    Vec weights[2];
    load_depth<kFormat>(b + p * spacing, odd, weights);
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      const Vec x = broadcast(a[r][k]);
      accumulate(sums[p][r][0], x, weights[0]), accumulate(sums[p][r][1], x, weights[1]);
    }
  }
}

template <WeightFormat kFormat, int R, int P>
void multiply_halves(const GemmBlock& g, const Tile& tile) {
  constexpr int kUnroll = 4;
  const float* a[R];
  Vec sums[P][R][2];
  start(g, tile, a, sums);
  Fetcher<R, P, kUnroll * kLanes> fetch(tile);
  const float* b = g.b + tile.panel * g.panel_stride;
  const int64_t depth = g.depth, spacing = tile.spacing * g.panel_stride;
  int64_t done = 0;
  for (; done + kUnroll <= depth; done += kUnroll) {
    fetch();
    FUSEE_UNROLL
    for (int k = 0; k < kUnroll; ++k, b += kLanes) {
      add_products<kFormat>(sums, a, done + k, k % 2 != 0, b, spacing);
    }
  }
  for (; done < depth; ++done, b += kLanes) {
    add_products<kFormat>(sums, a, done, done % 2 != 0, b, spacing);
  }
  FUSEE_UNROLL
  for (int p = 0; p < P; ++p) {
    Vec spilled[R][2];  // Giving out the address of the sums would keep them in memory.
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) spilled[r][0] = sums[p][r][0], spilled[r][1] = sums[p][r][1];
    scale_and_store(g, tile.row, tile.panel + p * tile.spacing, spilled);
  }
}

// One vector of a block's weights, at the depths from 4 * quad on.
template <WeightFormat kFormat>
FUSEE_INLINE IVec load_integers(const float* b, int quad, int v) {
  if constexpr (kFormat == int8) return bits(load(b + quad * kWidth + v * kLanes));
  const IVec both = bits(load(b + kLanes + quad / 2 * kWidth + v * kLanes));
  return (quad % 2 == 0 ? both : shift_right<4>(both)) & broadcast_int(0x0F0F0F0F);
}

// Without VNNI a whole block is summed in 16 bits. That takes one multiplication for 32 products
// where widening each pair takes two, and `round_blocks` sees to it that the result fits.
template <WeightFormat kFormat, bool kVnni, int R, int P>
FUSEE_INLINE void add_blocks(Vec (*sums)[R][2], const float* const (&a)[R], int64_t at,
                             const float* b, int64_t spacing) {
  IVec dots[P][R][2];
  FUSEE_UNROLL
  for (int i = 0; i < kBlockDepth / 4 * P; ++i) {
    const int quad = i / P, p = i % P;
    const IVec weights[2] = {load_integers<kFormat>(b + p * spacing, quad, 0),
                             load_integers<kFormat>(b + p * spacing, quad, 1)};
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      IVec(&dot)[2] = dots[p][r];
      if (quad == 0) dot[0] = dot[1] = bits(broadcast(a[r][at + kRecordStart]));
      const IVec x = bits(broadcast(a[r][at + quad]));
      if constexpr (kVnni) {
        dot[0] = add_quads(dot[0], weights[0], x), dot[1] = add_quads(dot[1], weights[1], x);
      } else {
        // Zen 3 shares its units better with both multiplications first.
        const IVec first = multiply_pairs(weights[0], x), second = multiply_pairs(weights[1], x);
        dot[0] = add_int16(dot[0], first), dot[1] = add_int16(dot[1], second);
      }
    }
  }
  FUSEE_UNROLL
  for (int p = 0; p < P; ++p) {
    [[maybe_unused]] Vec scales[2];
    if constexpr (kFormat == int4) load_halves<bfloat16>(b + p * spacing, scales);
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      const Vec row_scale = broadcast(a[r][at + kRecordScale]);
      FUSEE_UNROLL
      for (int v = 0; v < 2; ++v) {
        Vec dot = to_float(kVnni ? dots[p][r][v] : join_halves(dots[p][r][v]));
        if constexpr (kFormat == int4) dot = dot * scales[v];
        sums[p][r][v] = fma(dot, row_scale, sums[p][r][v]);
      }
    }
  }
}

template <WeightFormat kFormat, bool kVnni, int R, int P>
void multiply_integers(const GemmBlock& g, const Tile& tile) {
  constexpr int kWords = kFormat == int8 ? 8 * kWidth : kLanes + 4 * kWidth;
  const float* a[R];
  Vec sums[P][R][2];
  start(g, tile, a, sums);
  Vec(*kept)[R][2] = sums;
  Fetcher<R, P, kWords> fetch(tile);
  const float* b = g.b + tile.panel * g.panel_stride;
  const int64_t records = (g.depth + kBlockDepth - 1) / kBlockDepth;
  const int64_t end = records * kRecordWords, spacing = tile.spacing * g.panel_stride;
  for (int64_t at = 0; at < end; at += kRecordWords, b += kWords) {
    // Where both kinds of sum do not fit in the registers, these belong in memory, and only there.
    if constexpr (4 * R * P + 6 > kRegisters) asm volatile("" : "+r"(kept) : : "memory");
    fetch();
    // Where the registers allow it, the panels take turns by the line. Memory is faster that way.
    constexpr int kTogether = kIsAvx512 ? P : 1;
    for (int p = 0; p < P; p += kTogether) {
      add_blocks<kFormat, kVnni, R, kTogether>(kept + p, a, at, b + p * spacing, spacing);
    }
  }
  for (int p = 0; p < P; ++p) scale_and_store(g, tile.row, tile.panel + p * tile.spacing, sums[p]);
}

template <WeightFormat kFormat, bool kVnni, int R, int P = 1>
void multiply_tile(const GemmBlock& g, const Tile& tile) {
  if constexpr (kFormat == int8 || kFormat == int4) {
    multiply_integers<kFormat, kVnni, R, P>(g, tile);
  } else {
    multiply_halves<kFormat, R, P>(g, tile);
  }
}

// Few rows wait for memory, so they read from P places at once. Gives the panels that it did.
template <WeightFormat kFormat, bool kVnni, int R, int P>
int64_t multiply_streams(const GemmBlock& g, int64_t panels) {
  Tile tile{.spacing = panels / P};
  for (; tile.panel < tile.spacing; ++tile.panel) multiply_tile<kFormat, kVnni, R, P>(g, tile);
  return P * tile.spacing;
}

template <WeightFormat kFormat, bool kVnni = false>
void multiply(const GemmBlock& g) {
  static constexpr int64_t (*kStreams[])(const GemmBlock&, int64_t) = {
      multiply_streams<kFormat, kVnni, 1, 4>, multiply_streams<kFormat, kVnni, 2, 2>,
      multiply_streams<kFormat, kVnni, 3, 2>};
  static constexpr void (*kTiles[kHeight])(const GemmBlock&, const Tile&) = {
      multiply_tile<kFormat, kVnni, 1>, multiply_tile<kFormat, kVnni, 2>,
      multiply_tile<kFormat, kVnni, 3>, multiply_tile<kFormat, kVnni, 4>,
      multiply_tile<kFormat, kVnni, 5>, multiply_tile<kFormat, kVnni, 6>};
  const int64_t panels = (g.columns + kWidth - 1) / kWidth;
  const int64_t done = g.rows <= 3 ? kStreams[g.rows - 1](g, panels) : 0;
  for_each_tile(g, done, 256, [&](int64_t rows, const Tile& tile) { kTiles[rows - 1](g, tile); });
}

template <bool kVnni>
constexpr IntegerKernels integer_kernels() {
  if constexpr (kVnni && !kHasQuads) {
    return {};
  } else {
    return {.round = round_blocks<kVnni>,
            .multiply_int8 = multiply<int8, kVnni>,
            .multiply_int4 = multiply<int4, kVnni>};
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const QuantisedKernels& kernel_table<QuantisedKernels, FUSEE_TARGET::kIsa>() {
  using namespace FUSEE_TARGET;
  static constexpr QuantisedKernels kTable{.panel_width = kWidth,
                                           .is_avx512 = kIsAvx512,
                                           .multiply_bfloat16 = multiply<WeightFormat::bfloat16>,
                                           .multiply_float16 = multiply<WeightFormat::float16>,
                                           .integers = integer_kernels<false>(),
                                           .vnni = integer_kernels<true>()};
  return kTable;
}

}  // namespace fusee::detail::cpu
