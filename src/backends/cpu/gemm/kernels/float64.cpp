#include "backends/cpu/gemm/kernels/float64.h"

#include "backends/cpu/gemm/kernels/strips.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kDoubles = kLanes / 2;
using Doubles [[gnu::vector_size(kDoubles * sizeof(double))]] = double;

constexpr int kHeight = kRegisters == 16 ? 6 : 8;
constexpr int kWidth = 2 * kDoubles;
constexpr int kUnroll = 4;

FUSEE_INLINE Doubles load_doubles(const void* p) {
  Doubles x;
  __builtin_memcpy(&x, p, sizeof x);
  return x;
}

FUSEE_INLINE void add_product(Doubles& sum, Doubles a, Doubles b) {
#if defined(__FMA__) && !defined(FUSEE_TARGET_EMULATED)
  asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__aarch64__)
  asm("fmla %0.2d, %1.2d, %2.2d" : "+w"(sum) : "w"(a), "w"(b));
#else
  sum += a * b;
#endif
}

// `sums` is a row of a panel.
[[gnu::noinline]] void store_ragged(double* c, const double* sums, int64_t count, bool accumulate) {
  for (int64_t j = 0; j < count; ++j) c[j] = accumulate ? sums[j] + c[j] : sums[j];
}

template <int R, int P>
FUSEE_INLINE void add_products(Doubles (&sums)[P][R][2], const double* const (&a)[R], int64_t k,
                               const float* b, int64_t panel_stride) {
  FUSEE_UNROLL
  for (int p = 0; p < P; ++p, b += panel_stride) {
    const Doubles weights[2] = {load_doubles(b), load_doubles(b + kLanes)};
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      const Doubles x = a[r][k] - Doubles{};  // Unlike adding zero, this keeps the sign of a zero.
      add_product(sums[p][r][0], x, weights[0]), add_product(sums[p][r][1], x, weights[1]);
    }
  }
}

// R rows times P panels.
template <int R, int P>
void multiply_tile(const GemmBlock& g, const Strip& strip, int64_t panel) {
  const double* a[R];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    a[r] = reinterpret_cast<const double*>(g.a + (strip.row + r) * g.a_stride);
  }
  Doubles sums[P][R][2] = {};
  const int64_t depth = g.depth, panel_stride = g.panel_stride, ahead_step = strip.ahead_step;
  const float* b = g.b + panel * panel_stride;
  const float* ahead = strip.ahead + panel * panel_stride;
  int64_t done = 0;
  for (; done + kUnroll <= depth; done += kUnroll) {
    FUSEE_UNROLL
    for (int k = 0; k < kUnroll; ++k, b += 2 * kLanes) {
      if (P == 1 && k % 2 == 0) prefetch_and_step(ahead, ahead_step);
      add_products(sums, a, done + k, b, panel_stride);
    }
  }
  for (; done < depth; ++done, b += 2 * kLanes) add_products(sums, a, done, b, panel_stride);
  FUSEE_UNROLL
  for (int i = 0; i < P * R; ++i) {
    const int64_t column = (panel + i / R) * kWidth;
    auto* c = reinterpret_cast<double*>(g.c + (strip.row + i % R) * g.c_stride) + column;
    Doubles row[2] = {sums[i / R][i % R][0], sums[i / R][i % R][1]};
    if (column + kWidth > g.columns) {
      double spilled[kWidth];
      __builtin_memcpy(spilled, row, sizeof row);
      store_ragged(c, spilled, g.columns - column, g.accumulate);
      continue;
    }
    if (g.accumulate) row[0] += load_doubles(c), row[1] += load_doubles(c + kDoubles);
    __builtin_memcpy(c, &row[0], sizeof row[0]);
    __builtin_memcpy(c + kDoubles, &row[1], sizeof row[1]);
  }
}

template <int R>
void multiply_strip(const GemmBlock& g, const Strip& strip, int64_t rows) {
  if constexpr (R > 1) {
    if (rows < R) return multiply_strip<R - 1>(g, strip, rows);
  }
  // Few rows take several panels, to keep eight sums in flight.
  constexpr int kTogether = R <= 2 ? 4 / R : 1;
  const int64_t panels = (g.columns + kWidth - 1) / kWidth;
  int64_t panel = 0;
  for (; panel + kTogether <= panels; panel += kTogether) {
    multiply_tile<R, kTogether>(g, strip, panel);
  }
  for (; panel < panels; ++panel) multiply_tile<R, 1>(g, strip, panel);
}

void multiply(const GemmBlock& g) {
  for_each_strip<kHeight>(
      g, g.rows, g.depth * 2 * kLanes, kUnroll * kLanes,
      [&](const Strip& strip, int64_t rows) { multiply_strip<kHeight>(g, strip, rows); });
}

void pack(const PanelPacking& packing) {
  const PanelPacking p = packing;  // A copy cannot alias the stores.
  for (int64_t column = 0; column < p.columns; column += kWidth) {
    const int64_t count = p.columns - column < kWidth ? p.columns - column : kWidth;
    const double* in = reinterpret_cast<const double*>(p.source) + column * p.column_stride;
    auto* out = reinterpret_cast<double*>(p.panels + column / kWidth * p.panel_stride);
    for (int64_t k = 0; k < p.depth; ++k, in += p.depth_stride, out += kWidth) {
      if (count == kWidth && p.column_stride == 1) {
        __builtin_memcpy(out, in, kWidth * sizeof(double));
        continue;
      }
      FUSEE_UNROLL
      for (int j = 0; j < kWidth; ++j) out[j] = j < count ? in[j * p.column_stride] : 0;
    }
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const Float64Kernels& kernel_table<Float64Kernels, FUSEE_TARGET::kIsa>() {
  using namespace FUSEE_TARGET;
  static constexpr Float64Kernels kTable{.panel_width = kWidth, .multiply = multiply, .pack = pack};
  return kTable;
}

}  // namespace fusee::detail::cpu
