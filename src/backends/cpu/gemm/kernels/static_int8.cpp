#include "backends/cpu/gemm/kernels/static_int8.h"

#include "backends/cpu/gemm/kernels/panel_order.h"
#include "backends/cpu/gemm/kernels/static_rows.h"
#include "backends/cpu/simd/integers.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

using enum ByteSigns;

constexpr int kQuads = kStaticBlock / 4;

FUSEE_INLINE IVec broadcast_word(const void* p) {
  float word;
  __builtin_memcpy(&word, p, sizeof word);
  return bits(broadcast(word));
}

// Three rows are a base and multiples of the stride, which leaves registers for the rest.
struct ByteStrip {
  FUSEE_INLINE const uint8_t* row(int r) const { return (r < 3 ? upper : lower) + r % 3 * stride; }
  FUSEE_INLINE void advance(int64_t bytes) {
    upper += bytes, lower += bytes;
    asm("" : "+r"(upper), "+r"(lower));
  }

  const uint8_t* upper;
  const uint8_t* lower;
  int64_t stride;
};

FUSEE_INLINE ByteStrip strip_at(const GemmBlock& g, int64_t row) {
  const auto* first = reinterpret_cast<const uint8_t*>(g.a + row * g.a_stride);
  return {first, first + 12 * g.a_stride, 4 * g.a_stride};
}

template <int R>
FUSEE_INLINE void scale_and_store(const GemmBlock& g, const IVec (&sums)[R][2], const Tile& tile) {
  const int64_t column = tile.panel * kWidth;
  Vec scaled[R][2];
  FUSEE_UNROLL
  for (int v = 0; v < 2; ++v) {
    const Vec scales = load(g.table + column + v * kLanes);
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) scaled[r][v] = to_float(sums[r][v]) * scales;
  }
  apply_panel_epilogue(g, scaled, tile.row, column);
}

template <int R>
void multiply_tile_vnni(const GemmBlock& g, const Tile& tile) {
  IVec sums[R][2];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v)
      sums[r][v] =
          bits(load(g.table + kStaticStarts * g.table_stride + tile.panel * kWidth + v * kLanes));
  }
  prefetch_results<R>(g, tile);
  Fetcher<R, 1, kQuads * kWidth> fetch(tile);
  ByteStrip a = strip_at(g, tile.row);
  const float* b = g.b + tile.panel * g.panel_stride;
  for (int64_t left = g.depth; left > 0; left -= kStaticBlock, a.advance(kStaticBlock)) {
    fetch();
    FUSEE_UNROLL
    for (int quad = 0; quad < kQuads; ++quad, b += kWidth) {
      const IVec weights[2] = {bits(load(b)), bits(load(b + kLanes))};
      FUSEE_UNROLL
      for (int r = 0; r < R; ++r) {
        const IVec x = broadcast_word(a.row(r) + 4 * quad);
        FUSEE_UNROLL
        for (int v = 0; v < 2; ++v) sums[r][v] = add_quads(sums[r][v], x, weights[v]);
      }
    }
  }
  scale_and_store(g, sums, tile);
}

// Both multiplications come before both additions, which Zen 3 runs 3% faster.
template <ByteSigns kSigns, bool kFirst, int R>
FUSEE_INLINE void add_quad(IVec (&dots)[R][2], const ByteStrip& a, int64_t quad, const float* b) {
  const IVec weights[2] = {bits(load(b + quad * kWidth)), bits(load(b + quad * kWidth + kLanes))};
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    const IVec x = broadcast_word(a.row(r) + 4 * quad);
    IVec products[2];
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v) {
      products[v] =
          kSigns == centred_rows ? multiply_pairs(weights[v], x) : multiply_pairs(x, weights[v]);
    }
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v)
      dots[r][v] = kFirst ? products[v] : add_int16(dots[r][v], products[v]);
  }
}

// A block, or its first `depth` bytes, where no 16-bit sum can overflow.
template <ByteSigns kSigns, int R>
FUSEE_INLINE void multiply_block(IVec (&dots)[R][2], ByteStrip a, const float* b, int64_t depth,
                                 const int32_t* starts) {
  if constexpr (kSigns == centred_rows) {
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) dots[r][0] = dots[r][1] = broadcast_word(starts + r);
  }
  add_quad<kSigns, kSigns == unsigned_rows>(dots, a, 0, b);
  if (depth >= kStaticBlock) [[likely]] {
    FUSEE_UNROLL
    for (int quad = 1; quad < kQuads; ++quad) add_quad<kSigns, false>(dots, a, quad, b);
  } else {
    for (; depth > 4; depth -= 4, b += kWidth, a.advance(4)) add_quad<kSigns, false>(dots, a, 1, b);
  }
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v) dots[r][v] = join_halves(dots[r][v]);
  }
}

// Whether no pair of unsigned bytes totals more than 256, so that no pair of products saturates.
template <int R>
FUSEE_INLINE bool has_small_pairs(const ByteStrip& a) {
  using Pairs = uint16_t __attribute__((vector_size(kStaticBlock)));
  Pairs large{};
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    Pairs both;
    __builtin_memcpy(&both, a.row(r), sizeof both);
    large |= ((both & 0xFF) + (both >> 8) + 255) >> 9;
  }
  uint64_t words[4];
  __builtin_memcpy(words, &large, sizeof words);
  return (words[0] | words[1] | words[2] | words[3]) == 0;
}

// Widens each pair of products as it is made. It gives false, and no results, if one may saturate.
template <int R>
[[gnu::noinline]] bool multiply_by_pairs(IVec (&results)[R][2], const uint8_t* rows, int64_t stride,
                                         const float* b) {
  const ByteStrip a{rows, rows + 3 * stride, stride};
  if (!has_small_pairs<R>(a)) return false;
  IVec sums[R][2];
  FUSEE_UNROLL
  for (int quad = 0; quad < kQuads; ++quad, b += kWidth) {
    const IVec weights[2] = {bits(load(b)), bits(load(b + kLanes))};
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      const IVec x = broadcast_word(a.row(r) + 4 * quad);
      FUSEE_UNROLL
      for (int v = 0; v < 2; ++v) {
        const IVec pairs = multiply_pairs(x, weights[v]);
        sums[r][v] = quad == 0 ? join_halves(pairs) : add_halves(sums[r][v], pairs);
      }
    }
  }
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) results[r][0] = sums[r][0], results[r][1] = sums[r][1];
  return true;
}

// Any block, as 16-bit numbers: the even depths and the odd ones in turn.
template <ByteSigns kSigns, int R>
[[gnu::noinline]] void multiply_widened(IVec (&results)[R][2], const uint8_t* a, int64_t stride,
                                        const float* b, int zero) {
  using Bytes = uint8_t __attribute__((vector_size(kStaticBlock)));
  using Numbers = uint16_t __attribute__((vector_size(kStaticBlock)));
  using Weights = int16_t __attribute__((vector_size(4 * kLanes)));
  using UnsignedWeights = uint16_t __attribute__((vector_size(4 * kLanes)));
  const auto centre = static_cast<uint8_t>(kSigns == centred_rows ? zero : 0);
  uint32_t widened[R][2][kQuads];
  IVec sums[R][2];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r, a += stride) {
    Bytes bytes;
    __builtin_memcpy(&bytes, a, sizeof bytes);
    const auto both = reinterpret_cast<Numbers>(bytes + centre);
    const Numbers parts[2] = {(both & 0xFF) - centre, (both >> 8) - centre};
    __builtin_memcpy(widened[r], parts, sizeof parts);
    sums[r][0] = sums[r][1] = broadcast_int(0);
  }
  for (int quad = 0; quad < kQuads; ++quad, b += kWidth) {
    FUSEE_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      IVec weights[2];
      FUSEE_UNROLL
      for (int v = 0; v < 2; ++v) {
        auto both = reinterpret_cast<UnsignedWeights>(load(b + v * kLanes).raw);
        if constexpr (kSigns == centred_rows) both ^= 0x8080;
        weights[v].raw = reinterpret_cast<decltype(IVec::raw)>(
            reinterpret_cast<Weights>(odd == 0 ? both << 8 : both) >> 8);
      }
      FUSEE_UNROLL
      for (int r = 0; r < R; ++r) {
        const IVec x = broadcast_word(&widened[r][odd][quad]);
        FUSEE_UNROLL
        for (int v = 0; v < 2; ++v) sums[r][v] = add_int16_pairs(sums[r][v], x, weights[v]);
      }
    }
  }
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) results[r][0] = sums[r][0], results[r][1] = sums[r][1];
}

template <ByteSigns kSigns, int R>
void multiply_tile(const GemmBlock& g, const Tile& tile) {
  constexpr int kRecord = kSigns == centred_rows ? 1 + R : 1;
  const int64_t blocks = (g.depth + kStaticBlock - 1) / kStaticBlock;
  ByteStrip a = strip_at(g, tile.row);
  const auto zero = static_cast<int>(g.table[kStaticZeros * g.table_stride]);
  int32_t* record = reinterpret_cast<int32_t*>(g.scratch) + 2 * tile.row * blocks;
  for (int64_t i = 0; tile.panel == 0 && i < blocks; ++i) {
    measure_block<R, kSigns>(a.upper + i * kStaticBlock, a.stride, zero, record + i * kRecord);
  }
  prefetch_results<R>(g, tile);
  Fetcher<R, 1, kQuads * kWidth> fetch(tile);
  const float* b = g.b + tile.panel * g.panel_stride;
  const auto* limit = reinterpret_cast<const int32_t*>(b + static_quads(g.depth) * kWidth);
  // The 16-bit sums fill the registers, so those of the blocks before them wait in memory.
  IVec sums[R][2], earlier[R][2];
  for (int64_t left = g.depth;; left -= kStaticBlock) {
    fetch();
    if (*record <= *limit) [[likely]] {
      multiply_block<kSigns>(sums, a, b, left, record + 1);
    } else {
      IVec widened[R][2];
      if (kSigns == centred_rows || !multiply_by_pairs(widened, a.upper, a.stride, b)) {
        multiply_widened<kSigns>(widened, a.upper, a.stride, b, zero);
      }
      FUSEE_UNROLL
      for (int r = 0; r < R; ++r) sums[r][0] = widened[r][0], sums[r][1] = widened[r][1];
    }
    if (left != g.depth) {
      FUSEE_UNROLL
      for (int r = 0; r < R; ++r) {
        FUSEE_UNROLL
        for (int v = 0; v < 2; ++v) sums[r][v] = sums[r][v] + earlier[r][v];
      }
    }
    if (left <= kStaticBlock) break;
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) earlier[r][0] = sums[r][0], earlier[r][1] = sums[r][1];
    asm("" : "+m"(earlier));
    a.advance(kStaticBlock), b += kQuads * kWidth, record += kRecord, ++limit;
  }
  if (kSigns == unsigned_rows && zero != 0) [[unlikely]] {
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v) {
      const IVec start =
          bits(load(g.table + kStaticStarts * g.table_stride + tile.panel * kWidth + v * kLanes));
      FUSEE_UNROLL
      for (int r = 0; r < R; ++r) sums[r][v] = sums[r][v] + start;
    }
  }
  scale_and_store(g, sums, tile);
}

using TileKernel = void (*)(const GemmBlock&, const Tile&);

template <ByteSigns kSigns>
constexpr TileKernel kTiles[kHeight] = {multiply_tile<kSigns, 1>, multiply_tile<kSigns, 2>,
                                        multiply_tile<kSigns, 3>, multiply_tile<kSigns, 4>,
                                        multiply_tile<kSigns, 5>, multiply_tile<kSigns, 6>};

void multiply_tiles(const GemmBlock& g, const TileKernel* kernels) {
  for_each_tile(g, 0, 256, [&](int64_t rows, const Tile& tile) { kernels[rows - 1](g, tile); });
  spoil_flagged_rows(g);
}

template <ByteSigns kSigns>
void multiply(const GemmBlock& g) {
  multiply_tiles(g, kTiles<kSigns>);
}

template <bool kHasVnni>
constexpr void (*vnni_kernel())(const GemmBlock&) {
  if constexpr (kHasVnni) {
    return [](const GemmBlock& g) {
      static constexpr TileKernel kVnniTiles[kHeight] = {
          multiply_tile_vnni<1>, multiply_tile_vnni<2>, multiply_tile_vnni<3>,
          multiply_tile_vnni<4>, multiply_tile_vnni<5>, multiply_tile_vnni<6>};
      multiply_tiles(g, kVnniTiles);
    };
  } else {
    return nullptr;
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const StaticInt8Kernels& kernel_table<StaticInt8Kernels, FUSEE_TARGET::kIsa>() {
  using namespace FUSEE_TARGET;
  static constexpr StaticInt8Kernels kTable{.panel_width = kWidth,
                                            .multiply = multiply<ByteSigns::unsigned_rows>,
                                            .multiply_centred = multiply<ByteSigns::centred_rows>,
                                            .multiply_vnni = vnni_kernel<kHasQuads>()};
  return kTable;
}

}  // namespace fusee::detail::cpu
