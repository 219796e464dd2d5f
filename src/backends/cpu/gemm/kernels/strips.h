// Cuts a block's rows into strips, each of which fetches its share of the next block.
#pragma once

#include "backends/cpu/gemm/kernels/epilogue.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

// The rows that one pass over the panels computes, and what it fetches meanwhile.
struct Strip {
  int64_t row;
  const float* ahead;  // This strip's share of the next block's first panel.
  int64_t ahead_step;  // Words from one prefetch to the next.
};

FUSEE_INLINE void prefetch_and_step(const float*& p, int64_t step) {
  __builtin_prefetch(p, 0, 2);
  p += step;
  asm("" : "+r"(p));  // Or GCC spends registers on multiples of the step.
}

// Calls `multiply(strip, rows)`. A strip reads `panel_words` of each panel, and issues a prefetch
// for every `words_per_prefetch` of them.
template <int kHeight, class Multiply>
FUSEE_INLINE void for_each_strip(const GemmBlock& g, int64_t rows, int64_t panel_words,
                                 int64_t words_per_prefetch, const Multiply& multiply) {
  if (rows == 0) return;
  // Strips of nearly equal height: 5 + 5 + 4 rows keep the FMA units busy, 6 + 6 + 2 do not.
  const int64_t strips = (rows + kHeight - 1) / kHeight;
  const int64_t height = rows / strips, taller = rows % strips;
  Strip strip{.row = 0, .ahead = g.b, .ahead_step = 0};
  int64_t share = 0;
  if (g.next_b != nullptr) {
    const int64_t step = (words_per_prefetch + strips - 1) / strips;
    strip.ahead = g.next_b;
    strip.ahead_step = step < kLine ? step : kLine;
    share = panel_words / strips;
  }
  for (int64_t s = 0; s < strips; ++s) {
    const int64_t count = s < taller ? height + 1 : height;
    multiply(strip, count);
    strip.row += count;
    strip.ahead += share;
  }
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
