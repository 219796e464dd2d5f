// The register tiles of a product of scaled blocks. An `Arithmetic` has:
//
//   kHeight                   the most rows in a tile
//   kWordsPerPrefetch         of a panel, that a tile reads for each prefetch that it issues
//   panel_words(depth)        that a tile reads of each panel
//   is_plain(row)             whether an encoded row must be multiplied plainly
//   multiply<R, P>(a, panels, store), which calls `store(p, sums)` for each of the P panels
#pragma once

#include "backends/cpu/gemm/kernels/panel_order.h"
#include "backends/cpu/gemm/kernels/scaled_blocks.h"
#include "backends/cpu/gemm/kernels/strips.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

FUSEE_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
FUSEE_INLINE int64_t padded(int64_t depth) { return (depth + kScaledStep - 1) & -kScaledStep; }

// The vector from `k` on of a row that ends at `depth`, with zeros past that.
FUSEE_INLINE Vec load_within(const float* row, int64_t k, int64_t depth) {
  if (k + kLanes <= depth) return load(row + k);
  return k < depth ? load_first(row + k, static_cast<int>(depth - k)) : zero();
}

// Each odd lane moved to the even one before it, and zeros in the odd ones.
FUSEE_INLINE IVec odd_lanes(IVec x) {
  using Pairs = uint64_t __attribute__((vector_size(4 * kLanes)));
  return {reinterpret_cast<decltype(x.raw)>(reinterpret_cast<Pairs>(x.raw) >> 32)};
}

// Loads with an index are slower than a pointer for each row, which GCC would turn into them.
template <int R>
FUSEE_INLINE void advance(const float* (&rows)[R], int words) {
  FUSEE_UNROLL
  for (const float*& row : rows) {
    row += words;
    asm("" : "+r"(row));
  }
}

// Some neighbouring panels, as one tile reads them.
struct TilePanels {
  const float* b;
  int64_t stride;
  int64_t depth;  // Padded.
  bool is_plain;  // Whether the rows are.
  const float* ahead;
  int64_t ahead_step;
};

[[gnu::noinline]] inline void store_rows(const GemmBlock& g, const float* sums, const int64_t* rows,
                                         int count, int64_t column) {
  for (int r = 0; r < count; ++r, sums += kWidth) {
    Vec row[1][2] = {{load(sums), load(sums + kLanes)}};
    apply_panel_epilogue(g, row, rows[r], column);
  }
}

// Some of a block's rows, in order, which are all multiplied in one way.
struct RowList {
  static constexpr int kMost = 512;

  bool is_plain;
  int count = 0;
  int64_t rows[kMost];
};

// R rows times the panels from `panel` up to `end`, P at a time.
template <class Arithmetic, int R, int P>
[[gnu::noinline]] void multiply_tiles(const GemmBlock& g, const RowList& list, const Strip& strip,
                                      int64_t panel, int64_t end) {
  const int64_t* rows = list.rows + strip.row;
  const float* a[R];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) a[r] = g.a + rows[r] * g.a_stride;
  const bool adjoin = rows[R - 1] - rows[0] == R - 1;
  for (; panel < end; panel += P) {
    const int64_t column = panel * kWidth;
    prefetch_tile<R, 2>(g.c + rows[0] * g.c_stride + column, g.c_stride);
    if (const RegisterEpilogue& f = g.epilogue; f.residual != nullptr) {
      prefetch_tile<R, 2>(f.residual + rows[0] * f.residual_stride + column, f.residual_stride);
    }
    const TilePanels panels{.b = g.b + panel * g.panel_stride,
                            .stride = g.panel_stride,
                            .depth = padded(g.depth),
                            .is_plain = list.is_plain,
                            .ahead = strip.ahead + panel * g.panel_stride,
                            .ahead_step = strip.ahead_step};
    Arithmetic::template multiply<R, P>(
        a, panels, [&](int p, Vec(&sums)[R][2]) __attribute__((always_inline)) {
          if (adjoin && P == 1) return apply_panel_epilogue(g, sums, rows[0], column);
          float spilled[R * kWidth];
          store_tile(sums, spilled, kWidth);
          store_rows(g, spilled, rows, R, column + p * kWidth);
        });
  }
}

template <class Arithmetic, int R = Arithmetic::kHeight>
FUSEE_INLINE void multiply_strip(const GemmBlock& g, const RowList& list, const Strip& strip,
                                 int64_t rows) {
  if constexpr (R > 1) {
    if (rows < R) return multiply_strip<Arithmetic, R - 1>(g, list, strip, rows);
  }
  // Few rows take several panels, to keep eight sums in flight and several streams from memory.
  constexpr int kTogether = R <= 2 ? 4 / R : 1;
  const int64_t panels = (g.columns + kWidth - 1) / kWidth, whole = panels - panels % kTogether;
  multiply_tiles<Arithmetic, R, kTogether>(g, list, strip, 0, whole);
  if (whole < panels) multiply_tiles<Arithmetic, R, 1>(g, list, strip, whole, panels);
}

template <class Arithmetic>
void multiply_scaled(const GemmBlock& g) {
  const int64_t panel_words = Arithmetic::panel_words(g.depth);
  RowList lists[2];
  for (int64_t first = 0; first < g.rows; first += RowList::kMost) {
    lists[0].count = lists[1].count = 0;
    lists[0].is_plain = false, lists[1].is_plain = true;
    for (int64_t row = first; row < least(g.rows, first + RowList::kMost); ++row) {
      RowList& list = lists[Arithmetic::is_plain(g.a + row * g.a_stride) ? 1 : 0];
      list.rows[list.count++] = row;
    }
    for (const RowList& list : lists) {
      for_each_strip<Arithmetic::kHeight>(g, list.count, panel_words, Arithmetic::kWordsPerPrefetch,
                                          [&](const Strip& strip, int64_t rows) {
                                            multiply_strip<Arithmetic>(g, list, strip, rows);
                                          });
    }
  }
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
