#include "backends/cpu/gemm/kernels/gemm.h"

#include "backends/cpu/gemm/kernels/strips.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

// 6 x 2 sums, 2 weight vectors and a broadcast fill 15 of 16 registers; 6 x 4 fill 29 of 32.
constexpr int kHeight = 6;
constexpr int kVectors = kRegisters / 8;
constexpr int kWidth = kVectors * kLanes;
constexpr int kUnroll = 4;

// One step along the depth. A tile wider than a panel takes its further vectors from the next ones.
template <int R, int V>
FUSEE_INLINE void add_products(Vec (&sums)[R][V], const float* const (&a)[R], int64_t k,
                               const float* b, int64_t panel_stride) {
  Vec weights[V];
  FUSEE_UNROLL
  for (int v = 0; v < V; ++v) {
    weights[v] = load(b + v / kVectors * panel_stride + v % kVectors * kLanes);
  }
  // Or GCC loads the weights again for each row.
  if constexpr (R == 2 || R == 3) asm volatile("" ::: "memory");
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    const Vec x = broadcast(a[r][k]);
    FUSEE_UNROLL
    for (int v = 0; v < V; ++v) accumulate(sums[r][v], x, weights[v]);
  }
}

// Computes tiles of R rows and V vectors, from column `begin` up to `end`.
template <int R, int V, bool kTall>
void multiply_tiles(const GemmBlock& g, const Strip& strip, int64_t begin, int64_t end) {
  const float* a[R];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) a[r] = g.a + (strip.row + r) * g.a_stride;
  const int64_t panel_stride = g.panel_stride;
  const int64_t unrolled = g.depth - g.depth % kUnroll;
  const int64_t ahead_step = strip.ahead_step;
  // From one prefetch of the next strip's rows to the next.
  const int64_t panels = g.columns < kWidth ? 1 : g.columns / kWidth;
  const int64_t a_step = kTall ? (2 * kHeight + panels - 1) / panels : 0;
  const float* next_a = a[R - 1] + g.a_stride;
  for (int64_t column = begin; column < end; column += V * kLanes) {
    // A shallow strip is over before a line can come from another core, so it fetches the next's.
    const bool looks_ahead = g.depth <= 64 && strip.row + 2 * R <= g.rows;
    prefetch_results<R, V>(g, strip.row + (looks_ahead ? R : 0), column);
    Vec sums[R][V];
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      FUSEE_UNROLL
      for (int v = 0; v < V; ++v) sums[r][v] = zero();
    }
    const float* b = g.b + column / kWidth * panel_stride;
    const float* ahead = strip.ahead + column / kWidth * panel_stride;
    int64_t done = 0;
    for (; done < unrolled; done += kUnroll, b += kUnroll * kWidth) {
      FUSEE_UNROLL
      for (int k = 0; k < kUnroll; ++k) {
        if (V <= kVectors && k % (kUnroll / kVectors) == 0) {
          prefetch_and_step(ahead, ahead_step);
        }
        if (kTall && k % 2 == 1) prefetch_and_step(next_a, a_step);
        add_products(sums, a, done + k, b + k * kWidth, panel_stride);
      }
    }
    for (; done < g.depth; ++done, b += kWidth) add_products(sums, a, done, b, panel_stride);
    apply_epilogue(g, sums, strip.row, column);
  }
}

// The last panel, with no more vectors than its columns need.
template <int R, int V, bool kTall>
FUSEE_INLINE void multiply_last(const GemmBlock& g, const Strip& strip, int64_t begin) {
  if constexpr (V > 1) {
    if (g.columns - begin <= (V - 1) * kLanes) {
      multiply_last<R, V - 1, kTall>(g, strip, begin);
      return;
    }
  }
  multiply_tiles<R, V, kTall>(g, strip, begin, g.columns);
}

template <int R, bool kTall = false>
void multiply_strip(const GemmBlock& g, const Strip& strip) {
  // Two FMA units with a latency of four need eight independent sums: few rows take more panels.
  constexpr int kWide = R <= 2 ? 8 / R : kVectors;
  int64_t begin = 0;
  if constexpr (kWide > kVectors) {
    begin = g.columns - g.columns % (kWide * kLanes);
    if (begin > 0) multiply_tiles<R, kWide, false>(g, strip, 0, begin);
  }
  const int64_t end = g.columns - g.columns % kWidth;
  if (begin < end) multiply_tiles<R, kVectors, kTall>(g, strip, begin, end);
  if (end < g.columns) multiply_last<R, kVectors, kTall>(g, strip, end);
}

void multiply(const GemmBlock& g) {
  static constexpr void (*kStrips[kHeight])(const GemmBlock&, const Strip&) = {
      multiply_strip<1>, multiply_strip<2>, multiply_strip<3>,
      multiply_strip<4>, multiply_strip<5>, multiply_strip<6>};
  // Several short rows share a page, which hides from the processor that they are read in order.
  // A panel's pass issues a prefetch for every two steps, which only slows a few long rows down.
  const bool tall = g.a_stride == g.depth && 4 * g.rows > g.depth;
  // A tile issues kVectors prefetches while it reads kUnroll * kWidth floats.
  for_each_strip<kHeight>(g, g.rows, g.depth * kWidth, kUnroll * kLanes,
                          [&](const Strip& strip, int64_t rows) {
                            if (!tall || rows < kHeight - 1) return kStrips[rows - 1](g, strip);
                            if (rows == kHeight) return multiply_strip<kHeight, true>(g, strip);
                            multiply_strip<kHeight - 1, true>(g, strip);
                          });
}

// Packs kLanes columns, of which the first `count` exist.
FUSEE_INLINE void pack_vector(const PanelPacking& p, const float* source, int count, float* out) {
  int64_t k = 0;
  if (p.column_stride == 1 || count == 0) {
    for (; k < p.depth; ++k)
      store(out + k * kWidth, load_first(source + k * p.depth_stride, count));
  } else if (p.depth_stride == 1) {
    for (; k + kLanes <= p.depth; k += kLanes) {
      Vec square[kLanes];
      FUSEE_UNROLL
      for (int j = 0; j < kLanes; ++j) {
        square[j] = j < count ? load(source + j * p.column_stride + k) : zero();
      }
      transpose(square);
      FUSEE_UNROLL
      for (int j = 0; j < kLanes; ++j) store(out + (k + j) * kWidth, square[j]);
    }
  }
  for (; k < p.depth; ++k) {
    for (int j = 0; j < kLanes; ++j) {
      out[k * kWidth + j] = j < count ? source[k * p.depth_stride + j * p.column_stride] : 0;
    }
  }
}

// Packs the whole panels of a row-major matrix, a row at a time, and returns their columns.
FUSEE_INLINE int64_t pack_rows(const PanelPacking& p) {
  constexpr int kRowsAhead = 12;  // The processor does not prefetch across such strides.
  const int64_t panels = p.columns / kWidth;
  for (int64_t k = 0; k < p.depth; ++k) {
    const float* in = p.source + k * p.depth_stride;
    float* out = p.panels + k * kWidth;
    for (int64_t panel = 0; panel < panels; ++panel, in += kWidth, out += p.panel_stride) {
      prefetch_tile<1, kVectors>(in + kRowsAhead * p.depth_stride, 0);
      FUSEE_UNROLL
      for (int j = 0; j < kWidth; j += kLanes) store(out + j, load(in + j));
    }
  }
  return panels * kWidth;
}

void pack(const PanelPacking& packing) {
  const PanelPacking p = packing;  // A copy cannot alias the stores.
  const int64_t padded = (p.columns + kWidth - 1) / kWidth * kWidth;
  for (int64_t column = p.column_stride == 1 ? pack_rows(p) : 0; column < padded;
       column += kLanes) {
    const int64_t left = column < p.columns ? p.columns - column : 0;
    pack_vector(p, left > 0 ? p.source + column * p.column_stride : p.source,
                left < kLanes ? static_cast<int>(left) : kLanes,
                p.panels + column / kWidth * p.panel_stride + column % kWidth);
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const GemmKernels& kernel_table<GemmKernels, FUSEE_TARGET::kIsa>() {
  using namespace FUSEE_TARGET;
  static constexpr GemmKernels kTable{
      .lanes = kLanes, .panel_width = kWidth, .multiply = multiply, .pack = pack};
  return kTable;
}

}  // namespace fusee::detail::cpu
