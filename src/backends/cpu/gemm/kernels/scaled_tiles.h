// The register tiles of a product of scaled blocks. An `Arithmetic` has:
//
//   kHeight               the most rows in a tile
//   kTakesSeveralPanels   whether a tile of few rows may
//   kBlock, kInWord       the elements in a block, and in a word
//   kHeader               the words before a block of a row
//   kWordsPerPrefetch     of a panel, that a tile reads for each prefetch that it issues
//   is_plain(row, depth)  whether an encoded row must be multiplied plainly
//   multiply(sums, a, block), which gives a block's sums unscaled, and may move the pointers of `a`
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

// Loads with an index are slower than a pointer for each row. Left to itself, GCC turns the
// pointers into an index, or steps copies of them. Clang checks the constraints on Arm too.
template <int R>
FUSEE_INLINE void advance(const float* (&rows)[R], int64_t words) {
  FUSEE_UNROLL
  for (const float*& row : rows) asm volatile("add %1, %0" : "+r"(row) : "ri"(4 * words) : "cc");
}

// One block of some neighbouring panels, as a tile reads it.
struct PanelBlock {
  const float* header;
  int64_t stride;
  int64_t words;  // Of each column.
  bool is_plain;  // Whether the rows are.
  const float* ahead;
  int64_t ahead_step;

  const float* starts(int p) const { return header + p * stride + kWidth; }
  const float* begin() const { return header + kPanelHeaderLines * kWidth; }
  const float* end() const { return begin() + words * kWidth; }
};

// Leaves the sums over the whole depth in `sums`.
template <class Arithmetic, int R, int P>
FUSEE_INLINE void add_blocks(Vec (&sums)[P][R][2], const float* (&rows)[R], PanelBlock block,
                             int64_t depth) {
  float totals[P][R * kWidth];
  for (int64_t done = 0;; done += Arithmetic::kBlock) {
    block.words = least(depth - done, Arithmetic::kBlock) / Arithmetic::kInWord;
    const float* a[R];
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) a[r] = rows[r];
    Arithmetic::multiply(sums, a, block);
    FUSEE_UNROLL
    for (int p = 0; p < P; ++p) {
      FUSEE_UNROLL
      for (int i = 0; i < 2 * R; ++i) {
        Vec& sum = sums[p][i / 2][i % 2];
        sum =
            sum * broadcast(*rows[i / 2]) * load(block.header + p * block.stride + i % 2 * kLanes);
      }
      if (done > 0) add_tile(sums[p], totals[p], kWidth);
    }
    if (done + Arithmetic::kBlock >= depth) return;
    FUSEE_UNROLL
    for (int p = 0; p < P; ++p) store_tile(sums[p], totals[p], kWidth);
    asm volatile("" : : "r"(totals) : "memory");  // They would not fit in the registers too.
    FUSEE_UNROLL
    for (const float*& row : rows)
      row += Arithmetic::kHeader + Arithmetic::kBlock / Arithmetic::kInWord;
    block.header = block.end();
  }
}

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
  const bool adjoin = rows[R - 1] - rows[0] == R - 1;
  for (; panel < end; panel += P) {
    const int64_t column = panel * kWidth;
    if (adjoin) prefetch_results<R, 2>(g, rows[0], column);
    const float* a[R];
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) a[r] = g.a + rows[r] * g.a_stride;
    Vec sums[P][R][2];
    add_blocks<Arithmetic>(sums, a,
                           {.header = g.b + panel * g.panel_stride,
                            .stride = g.panel_stride,
                            .is_plain = list.is_plain,
                            .ahead = strip.ahead + panel * g.panel_stride,
                            .ahead_step = strip.ahead_step},
                           padded(g.depth));
    if (adjoin && P == 1) {
      apply_panel_epilogue(g, sums[0], rows[0], column);
      continue;
    }
    float spilled[P][R * kWidth];
    FUSEE_UNROLL
    for (int p = 0; p < P; ++p) store_tile(sums[p], spilled[p], kWidth);
    for (int p = 0; p < P; ++p) store_rows(g, spilled[p], rows, R, column + p * kWidth);
  }
}

template <class Arithmetic, int R = Arithmetic::kHeight>
FUSEE_INLINE void multiply_strip(const GemmBlock& g, const RowList& list, const Strip& strip,
                                 int64_t rows) {
  if constexpr (R > 1) {
    if (rows < R) return multiply_strip<Arithmetic, R - 1>(g, list, strip, rows);
  }
  // Few rows take several panels, to keep eight sums in flight and several streams from memory.
  constexpr int kTogether = Arithmetic::kTakesSeveralPanels && R <= 2 ? 4 / R : 1;
  const int64_t panels = (g.columns + kWidth - 1) / kWidth, whole = panels - panels % kTogether;
  multiply_tiles<Arithmetic, R, kTogether>(g, list, strip, 0, whole);
  if (whole < panels) multiply_tiles<Arithmetic, R, 1>(g, list, strip, whole, panels);
}

template <class Arithmetic>
void multiply_scaled(const GemmBlock& g) {
  const int64_t panel_words =
      (g.depth * kPanelHeaderLines / Arithmetic::kBlock + g.depth / Arithmetic::kInWord) * kWidth;
  RowList lists[2];
  for (int64_t first = 0; first < g.rows; first += RowList::kMost) {
    lists[0].count = lists[1].count = 0;
    lists[0].is_plain = false, lists[1].is_plain = true;
    for (int64_t row = first; row < least(g.rows, first + RowList::kMost); ++row) {
      RowList& list = lists[Arithmetic::is_plain(g.a + row * g.a_stride, g.depth) ? 1 : 0];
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
