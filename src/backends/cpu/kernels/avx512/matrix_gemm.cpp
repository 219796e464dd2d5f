#include "backends/cpu/kernels/avx512/matrix_gemm.h"

#include "backends/cpu/kernels/panel_order.h"
#include "backends/cpu/simd/matrix.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

static_assert(kLanes == kAmxWords);

constexpr int kAmxRows = 16;

constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t parts(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

void round_bfloat16(const PairRounding& rounding) {
  const PairRounding job = rounding;  // A copy cannot alias the stores.
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* x = job.x + row * job.x_stride;
    float* pairs = job.pairs + row * job.stride;
    int64_t left = job.depth;
    for (; left >= 2 * kLanes; left -= 2 * kLanes, x += 2 * kLanes, pairs += kLanes) {
      store(pairs, round_pairs(load(x), load(x + kLanes)));
    }
    if (left == 0) continue;
    const int first = smaller(left, kLanes);
    store(pairs, round_pairs(load_first(x, first), load_first(x + first, left - first)));
  }
}

// Sums that lie in memory, a row of a panel after another.
struct Sums {
  const float* at;
  int64_t row;
  int64_t rows;
  int64_t column;
};

// `result(sums, row, column)` gives a vector of the product.
template <int R, class Result>
FUSEE_INLINE void finish_groups(const GemmBlock& g, Sums& sums, const Result& result) {
  for (; sums.rows >= R; sums.rows -= R, sums.row += R, sums.at += R * kWidth) {
    Vec results[R][2];
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      FUSEE_UNROLL
      for (int v = 0; v < 2; ++v) {
        results[r][v] =
            result(load(sums.at + r * kWidth + v * kLanes), sums.row + r, sums.column + v * kLanes);
      }
    }
    finish_panel(g, results, sums.row, sums.column);
  }
}

[[gnu::noinline]] void finish(const NarrowBlock& block, Sums sums) {
  const auto result = [&](Vec sum, int64_t, int64_t column) {
    return sum * load(block.scales + column);
  };
  finish_groups<kHeight>(block.gemm, sums, result);
  finish_groups<1>(block.gemm, sums, result);
}

[[gnu::noinline]] void finish(const FixedBlock& block, Sums sums) {
  const auto result = [&](Vec sum, int64_t row, int64_t column) {
    return fma(to_float(bits(sum) + bits(load(block.starts + column))), load(block.scales + column),
               broadcast(block.poison[row]));
  };
  finish_groups<kHeight>(block.gemm, sums, result);
  finish_groups<1>(block.gemm, sums, result);
}

template <int R>
void multiply_pairs(const NarrowBlock& block, const Tile& tile) {
  constexpr int kUnroll = 4;  // Past the depth, both operands hold zeros.
  const GemmBlock& g = block.gemm;
  const float* a[R];
  Vec sums[R][2];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    a[r] = g.a + (tile.row + r) * g.a_stride;
    sums[r][0] = sums[r][1] = zero();
  }
  prefetch_results<R>(g, tile);
  Fetcher<R, 1, kUnroll * kWidth> fetch(tile);
  const float* b = g.b + tile.panel * g.panel_stride;
  for (int64_t done = 0, words = parts(g.depth, 2); done < words; done += kUnroll) {
    fetch();
    FUSEE_UNROLL
    for (int k = 0; k < kUnroll; ++k, b += kWidth) {
      const Vec weights[2] = {load(b), load(b + kLanes)};
      FUSEE_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec x = broadcast(a[r][done + k]);
        add_bfloat16_pairs(sums[r][0], weights[0], x);
        add_bfloat16_pairs(sums[r][1], weights[1], x);
      }
    }
  }
  alignas(64) float spilled[R * kWidth];
  store_tile(sums, spilled, kWidth);
  finish(block, {spilled, tile.row, R, tile.panel * kWidth});
}

void multiply_bfloat16(const NarrowBlock& block) {
  static constexpr void (*kTiles[kHeight])(const NarrowBlock&, const Tile&) = {
      multiply_pairs<1>, multiply_pairs<2>, multiply_pairs<3>,
      multiply_pairs<4>, multiply_pairs<5>, multiply_pairs<6>};
  for_each_tile(block.gemm, 0, 256,
                [&](int64_t rows, const Tile& tile) { kTiles[rows - 1](block, tile); });
}

// Cuts the rows into strips that each fill a tile, and holds the tiles while it lasts. Any library
// on this thread may reshape them, so no shape is trusted to outlast one kernel. The last strip
// overlaps the one before it, for a shorter one would need other shapes.
//
// Tiles 0 to 3 are sums, 4 and 5 are activations, and 6 and 7 are the two halves of a panel.
class Strips {
 public:
  Strips(int64_t rows, int words)
      : count(parts(rows, kAmxRows)), height(parts(rows, count)), last_(rows - height) {
    TileShapes shapes;
    for (int t = 0; t < 8; ++t) {
      shapes.rows[t] = t < 6 ? height : words;
      shapes.row_bytes[t] = 4 * (t == 4 || t == 5 ? words : kLanes);
    }
    configure_tiles(shapes);
  }
  Strips(const Strips&) = delete;
  Strips& operator=(const Strips&) = delete;
  ~Strips() { release_tiles(); }

  int64_t first_row(int64_t strip) const { return smaller(strip * height, last_); }

  const int64_t count;
  const int64_t height;

 private:
  int64_t last_;
};

// Fetches the next panel into L2, in so many calls.
class PanelFetcher {
 public:
  PanelFetcher(const GemmBlock& g, const float* panel, int64_t calls)
      : ahead_(panel + g.panel_stride), lines_(parts(g.panel_stride / kLine, calls)) {}

  FUSEE_INLINE void operator()() {
    for (int64_t i = 0; i < lines_; ++i, ahead_ += kLine) __builtin_prefetch(ahead_, 0, 2);
  }

 private:
  const float* ahead_;
  int64_t lines_;
};

template <int kSums>
FUSEE_INLINE void zero_sums() {
  zero_tile<kSums>(), zero_tile<kSums + 1>();
}

template <int kSums>
FUSEE_INLINE void store_sums(float* p) {
  store_tile<kSums>(p, kWidth), store_tile<kSums + 1>(p + kLanes, kWidth);
}

FUSEE_INLINE void load_weights(const float* b) {
  load_tile<6>(b, kWidth), load_tile<7>(b + kLanes, kWidth);
}

template <Dot kDot, int kSums>
FUSEE_INLINE void add_strip(const float* a, int64_t stride) {
  constexpr int kActivations = 4 + kSums / 2;
  load_tile<kActivations>(a, stride);
  multiply_tiles<kDot, kSums, kActivations, 6>();
  multiply_tiles<kDot, kSums + 1, kActivations, 7>();
}

// Two strips at a time, whose sums stay in the tiles over all the words of their rows.
template <Dot kDot, class Block>
void multiply_whole_depth(const Block& block, const float* a, int64_t stride, int64_t words) {
  const GemmBlock& g = block.gemm;
  const Strips strips(g.rows, kAmxWords);
  alignas(64) float sums[2][kAmxRows * kWidth];
  for (int64_t column = 0; column < g.columns; column += kWidth) {
    const float* b = g.b + column / kWidth * g.panel_stride;
    PanelFetcher fetch(g, b, parts(strips.count, 2) * parts(words, kAmxWords));
    for (int64_t strip = 0; strip < strips.count; strip += 2) {
      const bool both = strip + 1 < strips.count;
      const int64_t upper = strips.first_row(strip), lower = strips.first_row(strip + 1);
      zero_sums<0>(), zero_sums<2>();
      for (int64_t k = 0; k < words; k += kAmxWords) {
        load_weights(b + k * kWidth);
        add_strip<kDot, 0>(a + upper * stride + k, stride);
        if (both) add_strip<kDot, 2>(a + lower * stride + k, stride);
        fetch();
      }
      store_sums<0>(sums[0]);
      if (both) store_sums<2>(sums[1]);
      finish(block, {sums[0], upper, strips.height, column});
      if (both) finish(block, {sums[1], lower, strips.height, column});
    }
  }
}

void multiply_bfloat16_amx(const NarrowBlock& block) {
  const GemmBlock& g = block.gemm;
  multiply_whole_depth<Dot::bfloat16>(block, g.a, g.a_stride, parts(g.depth, 2));
}

// A tile's rows must be evenly spaced, and windows are not.
void multiply_fixed_amx(const FixedBlock& block, float* patches, int64_t stride) {
  constexpr int kWords = kFixedDepth / 4;
  const int64_t blocks = block.gemm.depth, *offsets = block.offsets;
  for (int64_t row = 0; row < block.gemm.rows; ++row) {
    const uint8_t* window = block.windows[row];
    float* patch = patches + row * stride;
    for (int64_t i = 0; i < blocks; ++i, patch += kWords) {
      __builtin_memcpy(patch, window + offsets[i], kFixedDepth);
    }
    if (blocks % 2 != 0) __builtin_memset(patch, 0, kFixedDepth);
  }
  multiply_whole_depth<Dot::unsigned_by_signed>(block, patches, stride, blocks * kWords);
}

// Each block of activations has its own step, so its sums leave the tiles to be scaled. So many
// blocks' sums fill a third of L1.
constexpr int kBatch = 8;
using BlockSums = float[kAmxRows * kWidth];

// One pair of tiles is stored while the other is multiplied.
FUSEE_INLINE void sum_blocks(const NarrowBlock& block, const float* a, const float* b,
                             int64_t first, int64_t count, BlockSums* dots) {
  constexpr int kWords = kBlockDepth / 4 * kWidth;
  const int64_t stride = block.gemm.a_stride;
  const int shift = block.split ? 1 : 0;
  const auto multiply = [&]<int kSums>(int64_t record) {
    zero_sums<kSums>();
    load_weights(b + (record >> shift) * kWords);
    add_strip<Dot::signed_by_unsigned, kSums>(a + record * kRecordWords, stride);
  };
  multiply.operator()<0>(first);
  for (int64_t i = 0; i < count; i += 2) {
    if (i + 1 < count) multiply.operator()<2>(first + i + 1);
    store_sums<0>(dots[i]);
    if (i + 2 < count) multiply.operator()<0>(first + i + 2);
    if (i + 1 < count) store_sums<2>(dots[i + 1]);
  }
}

FUSEE_INLINE void scale_blocks(const float* record, const float* dots, int64_t count, float* sums) {
  Vec totals[2] = {load(sums), load(sums + kLanes)};
  for (int64_t i = 0; i < count; ++i, record += kRecordWords, dots += kAmxRows * kWidth) {
    const IVec start = bits(broadcast(record[kRecordStart]));
    const Vec step = broadcast(record[kRecordStep]);
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v) {
      totals[v] = fma(to_float(bits(load(dots + v * kLanes)) + start), step, totals[v]);
    }
  }
  store(sums, totals[0]), store(sums + kLanes, totals[1]);
}

void multiply_int8_amx(const NarrowBlock& block) {
  const GemmBlock& g = block.gemm;
  const Strips strips(g.rows, kBlockDepth / 4);
  alignas(64) BlockSums dots[kBatch];
  for (int64_t column = 0; column < g.columns; column += kWidth) {
    const float* b = g.b + column / kWidth * g.panel_stride;
    PanelFetcher fetch(g, b, strips.count * strips.height * parts(g.depth, kBatch));
    for (int64_t strip = 0; strip < strips.count; ++strip) {
      const int64_t row = strips.first_row(strip);
      const float* a = g.a + row * g.a_stride;
      alignas(64) BlockSums sums = {};
      for (int64_t first = 0; first < g.depth; first += kBatch) {
        const int64_t count = smaller(kBatch, g.depth - first);
        sum_blocks(block, a, b, first, count, dots);
        for (int64_t r = 0; r < strips.height; ++r) {
          fetch();
          scale_blocks(a + r * g.a_stride + first * kRecordWords, dots[0] + r * kWidth, count,
                       sums + r * kWidth);
        }
      }
      finish(block, {sums, row, strips.height, column});
    }
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const MatrixKernels& kernel_table<MatrixKernels, FUSEE_TARGET::kIsa>() {
  using namespace FUSEE_TARGET;
  static constexpr MatrixKernels kTable{.round_bfloat16 = round_bfloat16,
                                        .multiply_bfloat16 = multiply_bfloat16,
                                        .multiply_bfloat16_amx = multiply_bfloat16_amx,
                                        .multiply_int8_amx = multiply_int8_amx,
                                        .multiply_fixed_amx = multiply_fixed_amx};
  return kTable;
}

}  // namespace fusee::detail::cpu
