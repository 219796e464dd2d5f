// Multiplies two strips of rows by a panel at a time. Tiles 0 to 3 are the sums, which stay there
// over the whole depth, 4 and 5 are the strips, and 6 and 7 the two halves of the panel. Sums are
// stored a few rows at a time while the next are being made.
#pragma once

#include "backends/cpu/gemm/kernels/avx512/amx_rows.h"
#include "backends/cpu/gemm/kernels/panel_order.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

// Fetches some words into L2, in so many calls.
class BandFetcher {
 public:
  BandFetcher(const float* first, int64_t words, int64_t calls)
      : ahead_(first), lines_(words / kLine), each_(parts(lines_, calls)) {}

  FUSEE_INLINE void operator()() {
    const int64_t count = smaller(each_, lines_);
    for (int64_t i = 0; i < count; ++i) __builtin_prefetch(ahead_ + i * kLine, 0, 2);
    ahead_ += count * kLine, lines_ -= count;
  }

 private:
  const float* ahead_;
  int64_t lines_;
  int64_t each_;
};

template <class Rows>
class AmxGemm {
 public:
  // Any library on this thread may reshape the tiles, so no shape is trusted to outlast a kernel.
  explicit AmxGemm(const Rows& rows) : rows_(rows) {
    TileShapes shapes;
    for (int t = 0; t < 8; ++t) {
      shapes.rows[t] = t < 6 ? rows.height : rows.words;
      shapes.row_bytes[t] = 4 * (t == 4 || t == 5 ? rows.words : kLanes);
    }
    configure_tiles(shapes);
  }
  AmxGemm(const AmxGemm&) = delete;
  AmxGemm& operator=(const AmxGemm&) = delete;
  ~AmxGemm() { release_tiles(); }

  // Short panels wait for their results and residuals, so a strip crosses a band of them, as in
  // `for_each_tile`. Longer ones wait for their weights, and nothing hides the fetch of the first
  // band.
  void run() {
    constexpr int64_t kBandWords = 8192, kShortWords = 1024;
    const GemmBlock& g = rows_.gemm;
    const int64_t panels = parts(g.columns, kWidth);
    const int64_t band = widens() || g.panel_stride > kShortWords ? 1 : kBandWords / g.panel_stride;
    const int64_t calls = parts(g.rows, 2 * rows_.height) * rows_.steps;
    for (int64_t first = 0; first < panels; first += band) {
      const int64_t count = smaller(band, panels - first);
      BandFetcher fetch(g.b + (first + count) * g.panel_stride, count * g.panel_stride,
                        count * calls);
      const float* b = band_at(first);
      for (int64_t row = 0; row < g.rows;) {
        const AmxStrip upper = rows_.strip_at(row);
        const AmxStrip lower = upper.end < g.rows ? rows_.strip_at(upper.end) : AmxStrip{};
        for (int64_t i = 0; i < count; ++i) {
          multiply(upper, lower, first + i, b + i * g.panel_stride, fetch);
        }
        row = lower.a != nullptr ? lower.end : upper.end;
      }
    }
    while (stored_ < kGroups) store_group({});
  }

 private:
  static constexpr bool kHasHigh = requires { Rows::kHighDot; };
  static constexpr int kGroupRows = 4;
  static constexpr int kGroups = 2 * kAmxRows / kGroupRows;
  using Sums = float[2][kAmxRows * kWidth];

  bool widens() const {
    if constexpr (kHasHigh) return rows_.is_int4;
    return false;
  }

  const float* band_at(int64_t panel) const {
    const GemmBlock& g = rows_.gemm;
    const float* b = g.b + panel * g.panel_stride;
    if constexpr (kHasHigh) {
      if (!widens()) return b;
      widen_nibbles(b, g.depth, g.table + kTableFactors * g.table_stride + panel * kWidth,
                    g.scratch);
      b = g.scratch;
    }
    return b;
  }

  template <Dot kDot>
  FUSEE_INLINE void add_products(const float* upper, const float* lower, int64_t offset,
                                 const float* b) const {
    load_tile<6>(b, kWidth);
    load_tile<4>(upper + offset, rows_.stride);
    multiply_tiles<kDot, 0, 4, 6>();
    load_tile<7>(b + kLanes, kWidth);
    multiply_tiles<kDot, 1, 4, 7>();
    if (lower == nullptr) return;
    load_tile<5>(lower + offset, rows_.stride);
    multiply_tiles<kDot, 2, 5, 6>();
    multiply_tiles<kDot, 3, 5, 7>();
  }

  FUSEE_INLINE static void zero_sums() {
    zero_tile<0>(), zero_tile<1>(), zero_tile<2>(), zero_tile<3>();
  }

  FUSEE_INLINE static void store_sums(Sums& sums) {
    store_tile<0>(sums[0], kWidth), store_tile<1>(sums[0] + kLanes, kWidth);
    store_tile<2>(sums[1], kWidth), store_tile<3>(sums[1] + kLanes, kWidth);
  }

  void multiply(const AmxStrip& upper, const AmxStrip& lower, int64_t panel, const float* b,
                BandFetcher& fetch) {
    const int64_t steps = rows_.steps, words = rows_.words * kWidth, groups = parts(kGroups, steps);
    zero_sums();
    for (int64_t step = 0; step < steps; ++step) {
      add_products<Rows::kDot>(upper.a, lower.a, rows_.offset(step), b + step * words);
      fetch();
      for (int64_t i = 0; i < groups && stored_ < kGroups; ++i) {
        store_group({.row = upper.row, .panel = panel});
      }
    }
    store_sums(sums_);
    waiting_[0] = upper, waiting_[1] = lower;
    column_ = panel * kWidth;
    stored_ = 0;
    if constexpr (kHasHigh) {
      const uint64_t chunks = upper.high_chunks | lower.high_chunks;
      if (chunks == 0) return;
      zero_sums();
      for (int64_t step = 0; step < steps; ++step) {
        if ((chunks >> step % 64 & 1) == 0) continue;
        add_products<Rows::kHighDot>(upper.a, lower.a, rows_.offset(steps + step),
                                     b + step * words);
      }
      store_sums(high_sums_);
    }
  }

  template <int R, class Result>
  FUSEE_INLINE void apply_row_epilogue(int64_t row, const Result& result) const {
    Vec results[R][2];
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      results[r][0] = result(row + r, 0), results[r][1] = result(row + r, kLanes);
    }
    apply_panel_epilogue(rows_.gemm, results, row, column_);
  }

  // Also fetches what the same group of the next sums will touch.
  FUSEE_INLINE void store_group(Tile next) {
    const int first = stored_++ * kGroupRows, half = first / kAmxRows;
    const AmxStrip& strip = waiting_[half];
    next.row += first;
    prefetch_results<kGroupRows>(rows_.gemm, next);
    const auto sum = [&](const Sums& sums, int64_t row, int lane) FUSEE_INLINE_LAMBDA {
      return load(sums[half] + strip.places[row - strip.row] * kWidth + lane);
    };
    const auto store_results = [&](const auto& result) FUSEE_INLINE_LAMBDA {
      int64_t row = strip.row + first % kAmxRows;
      if (row + kGroupRows <= strip.end) return apply_row_epilogue<kGroupRows>(row, result);
      for (; row < strip.end; ++row) apply_row_epilogue<1>(row, result);
    };
    if constexpr (kHasHigh) {
      if (strip.high_chunks != 0) {
        return store_results([&](int64_t row, int lane) FUSEE_INLINE_LAMBDA {
          return rows_.result(sum(sums_, row, lane), sum(high_sums_, row, lane), row,
                              column_ + lane);
        });
      }
    }
    store_results([&](int64_t row, int lane) FUSEE_INLINE_LAMBDA {
      return rows_.result(sum(sums_, row, lane), row, column_ + lane);
    });
  }

  alignas(64) Sums sums_;
  Sums high_sums_;
  Rows rows_;
  AmxStrip waiting_[2];
  int64_t column_ = 0;
  int stored_ = kGroups;
};

}  // namespace fusee::detail::cpu::FUSEE_TARGET
