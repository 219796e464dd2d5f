// The register tiles of a product with small weights: their order, what each fetches, and its end.
#pragma once

#include "backends/cpu/gemm/kernels/epilogue.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

// 6 x 2 sums, 2 weight vectors, a broadcast and a product fill 16 registers.
constexpr int kHeight = 6;
constexpr int kWidth = 2 * kLanes;

// The rows that one pass over some panels computes, and what it fetches meanwhile.
struct Tile {
  int64_t row;
  int64_t panel;
  int64_t spacing;  // From each of its panels to the next.
  const float* ahead;
  int64_t share;  // What it fetches for each word that it reads, in 256ths.
};

// Fetches a tile's share of `kWords`, of which a tall one has little. Several panels at once are
// left to the processor, which reads a few streams a third faster than one, and slower if helped.
template <int R, int P, int kWords>
class Fetcher {
 public:
  explicit Fetcher(const Tile& tile)
      : ahead_(reinterpret_cast<const char*>(tile.ahead)),
        step_(tile.share * kWords * sizeof(float) / (256 * kCount)) {}

  FUSEE_INLINE void operator()() {
    FUSEE_UNROLL
    for (int i = 0; i < (P == 1 ? kCount : 0); ++i, ahead_ += step_) {
      __builtin_prefetch(ahead_, 0, R <= 4 ? 3 : 2);
      asm("" : "+r"(ahead_));  // Or GCC spends registers on multiples of the step.
    }
  }

 private:
  static constexpr int kCovered = R <= 4 ? kLine : 4 * kLine;
  static constexpr int kCount = (kWords + kCovered - 1) / kCovered;
  const char* ahead_;
  int64_t step_;
};

template <int R>
FUSEE_INLINE void prefetch_results(const GemmBlock& g, const Tile& tile) {
  prefetch_results<R, 2>(g, tile.row, tile.panel * kWidth);
}

template <int R>
FUSEE_INLINE void apply_panel_epilogue(const GemmBlock& g, Vec (&sums)[R][2], int64_t row,
                                       int64_t column) {
  if (g.columns - column > kLanes) return apply_epilogue(g, sums, row, column);
  float first[R * kLanes];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) store(first + r * kLanes, sums[r][0]);
  apply_ragged_epilogue(g, first, row, R, column);
}

// Calls `multiply(rows, tile)` for the panels from `first` on. A tile reads each word of its panel
// 256 / `share` times.
//
// A strip of rows crosses a band of several short panels before the next strip starts, so results
// and residuals move in long runs. A band is read from memory once, while the one before it runs.
template <class Multiply>
FUSEE_INLINE void for_each_tile(const GemmBlock& g, int64_t first, int64_t share,
                                const Multiply& multiply) {
  constexpr int64_t kBandWords = 4096;
  const int64_t panels = (g.columns + kWidth - 1) / kWidth;
  const int64_t band = g.panel_stride < kBandWords ? kBandWords / g.panel_stride : 1;
  const int64_t strips = (g.rows + kHeight - 1) / kHeight;
  const int64_t height = g.rows / strips, taller = g.rows % strips, part = g.panel_stride / strips;
  Tile tile{.share = share / strips};
  for (; first < panels; first += band) {
    const int64_t end = first + band < panels ? first + band : panels;
    tile.row = 0;
    tile.ahead = g.b + end * g.panel_stride;
    for (int64_t strip = 0; strip < strips; ++strip) {
      const int64_t rows = strip < taller ? height + 1 : height;
      for (tile.panel = first; tile.panel < end; ++tile.panel, tile.ahead += part) {
        multiply(rows, tile);
      }
      tile.row += rows;
    }
  }
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
