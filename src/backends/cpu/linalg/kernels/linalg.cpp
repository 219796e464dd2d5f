// Each routine halves its matrix until it is small, so that most of the work is in products.

#include "backends/cpu/linalg/kernels/linalg.h"

#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

using Matrix = FloatMatrix;

constexpr int kRows = 6;         // With two vectors each, 12 accumulators.
constexpr int64_t kDepth = 256;  // A panel of b stays in the L1 cache,
constexpr int64_t kBand = 96;    // and this many rows of a in the L2.

int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
int lanes_left(int64_t count) { return static_cast<int>(count < 0 ? 0 : least(count, kLanes)); }
float* row(Matrix a, int64_t i) { return a.data + i * a.stride; }
Matrix block(Matrix a, int64_t i, int64_t j, int64_t rows, int64_t columns) {
  return {row(a, i) + j, rows, columns, a.stride};
}
int64_t first_half(int64_t n) { return (n / 2 + kLanes - 1) / kLanes * kLanes; }

// Rows from `first` of c, which is at most two vectors wide.
void subtract_tile(Matrix c, Matrix a, const Vec* panel, int64_t first) {
  const float* left[kRows];
  Vec sums[kRows][2];
  FUSEE_UNROLL
  for (int i = 0; i < kRows; ++i) {
    left[i] = row(a, least(first + i, c.rows - 1));
    sums[i][0] = sums[i][1] = zero();
  }
  for (int64_t k = 0; k < a.columns; ++k) {
    const Vec low = panel[2 * k], high = panel[2 * k + 1];
    FUSEE_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Vec factor = broadcast(left[i][k]);
      accumulate(sums[i][0], factor, low);
      accumulate(sums[i][1], factor, high);
    }
  }
  FUSEE_UNROLL
  for (int i = 0; i < 2 * kRows; ++i) {
    const int count = lanes_left(c.columns - i % 2 * kLanes);
    if (first + i / 2 >= c.rows || count == 0) continue;
    float* at = row(c, first + i / 2) + i % 2 * kLanes;
    store_first(at, load_first(at, count) - sums[i / 2][i % 2], count);
  }
}

// c -= a b
void subtract_product(Matrix c, Matrix a, Matrix b) {
  Vec panel[2 * kDepth];
  for (int64_t k = 0; k < a.columns; k += kDepth) {
    const int64_t depth = least(kDepth, a.columns - k);
    for (int64_t band = 0; band < c.rows; band += 2 * kBand) {
      const int64_t rows = least(2 * kBand, c.rows - band);
      for (int64_t j = 0; j < c.columns; j += 2 * kLanes) {
        const int64_t width = least(2 * kLanes, c.columns - j);
        for (int64_t i = 0; i < depth; ++i) {
          const float* at = row(b, k + i) + j;
          panel[2 * i] = load_first(at, lanes_left(width));
          panel[2 * i + 1] =
              width > kLanes ? load_first(at + kLanes, lanes_left(width - kLanes)) : zero();
        }
        for (int64_t i = 0; i < rows; i += kRows) {
          subtract_tile(block(c, band, j, rows, width), block(a, band, k, rows, depth), panel, i);
        }
      }
    }
  }
}

void solve(Matrix a, Matrix b, bool unit) {
  const int64_t n = a.rows;
  if (n > kLanes) {
    const int64_t half = first_half(n), rest = n - half;
    const Matrix top = block(b, 0, 0, half, b.columns), bottom = block(b, half, 0, rest, b.columns);
    solve(block(a, 0, 0, half, half), top, unit);
    subtract_product(bottom, block(a, half, 0, rest, half), top);
    return solve(block(a, half, half, rest, rest), bottom, unit);
  }
  for (int64_t j = 0; j < b.columns; j += kLanes) {
    const int count = lanes_left(b.columns - j);
    Vec x[kLanes];
    for (int64_t i = 0; i < n; ++i) {
      Vec rest = load_first(row(b, i) + j, count);
      for (int64_t k = 0; k < i; ++k) rest = fnma(broadcast(row(a, i)[k]), x[k], rest);
      x[i] = unit ? rest : rest / broadcast(row(a, i)[i]);
      store_first(row(b, i) + j, x[i], count);
    }
  }
}

void solve_lower(Matrix a, Matrix b) { solve(a, b, false); }

void transpose_into(Matrix to, Matrix from) {
  for (int64_t i = 0; i < from.rows; i += kLanes) {
    for (int64_t j = 0; j < from.columns; j += kLanes) {
      const int rows = lanes_left(from.rows - i), columns = lanes_left(from.columns - j);
      Vec square[kLanes];
      for (int k = 0; k < kLanes; ++k) {
        square[k] = k < rows ? load_first(row(from, i + k) + j, columns) : zero();
      }
      transpose(square);
      for (int k = 0; k < columns; ++k) store_first(row(to, j + k) + i, square[k], rows);
    }
  }
}

bool small_cholesky(Matrix a) {
  for (int64_t i = 0; i < a.rows; ++i) {
    float* line = row(a, i);
    for (int64_t j = 0; j <= i; ++j) {
      float rest = line[j];
      for (int64_t k = 0; k < j; ++k) rest -= line[k] * row(a, j)[k];
      line[j] = j < i ? rest / row(a, j)[j] : rest;
    }
    if (!(line[i] > 0)) return false;
    line[i] = __builtin_sqrtf(line[i]);
  }
  return true;
}

// The unused upper triangle holds the transposes, so that every product reads rows.
bool factor_lower(Matrix a) {
  if (a.rows <= kLanes) return small_cholesky(a);
  const int64_t half = first_half(a.rows), rest = a.rows - half;
  const Matrix below = block(a, half, 0, rest, half), beside = block(a, 0, half, half, rest);
  if (!factor_lower(block(a, 0, 0, half, half))) return false;
  transpose_into(beside, below);
  solve(block(a, 0, 0, half, half), beside, false);
  transpose_into(below, beside);
  for (int64_t i = 0; i < rest; i += kBand) {
    const int64_t rows = least(kBand, rest - i);
    subtract_product(block(a, half + i, half, rows, i + rows), block(below, i, 0, rows, half),
                     beside);
  }
  return factor_lower(block(a, half, half, rest, rest));
}

void cholesky(Matrix a) {
  factor_lower(a);
  for (int64_t i = 0; i < a.rows; ++i) {
    __builtin_memset(row(a, i) + i + 1, 0, (a.rows - i - 1) * sizeof(float));
  }
}

void swap_rows(Matrix a, int64_t one, int64_t other) {
  for (int64_t j = 0; one != other && j < a.columns; j += kLanes) {
    const int count = lanes_left(a.columns - j);
    const Vec kept = load_first(row(a, one) + j, count);
    store_first(row(a, one) + j, load_first(row(a, other) + j, count), count);
    store_first(row(a, other) + j, kept, count);
  }
}

// Columns that fit in a vector, gathered in `scratch` since a row each would thrash the caches.
void eliminate_panel(Matrix a, int64_t first, int count, float* swaps, float* scratch) {
  const Matrix panel{scratch, a.rows - first, count, kLanes};
  for (int64_t i = 0; i < panel.rows; ++i) {
    store(row(panel, i), load_first(row(a, first + i) + first, count));
  }
  for (int k = 0; k < count; ++k) {
    int64_t best = k;
    float largest = __builtin_fabsf(row(panel, k)[k]);
    for (int64_t i = k + 1; i < panel.rows; ++i) {
      const float size = __builtin_fabsf(row(panel, i)[k]);
      if (size > largest) largest = size, best = i;
    }
    swaps[first + k] = static_cast<float>(first + best);
    swap_rows(panel, k, best);
    swap_rows(a, first + k, first + best);
    if (largest == 0) continue;
    const Vec pivots = load(row(panel, k)), pivot = broadcast(row(panel, k)[k]);
    for (int64_t i = k + 1; i < panel.rows; ++i) {
      const Vec line = load(row(panel, i)), factor = broadcast(row(panel, i)[k]) / pivot;
      const Vec done = select(first_lanes(k), line, factor);
      // Not fused: a row that is a multiple of the pivot's then cancels exactly.
      store(row(panel, i), select(first_lanes(k + 1), done, line - factor * pivots));
    }
  }
  for (int64_t i = 0; i < panel.rows; ++i) {
    store_first(row(a, first + i) + first, load(row(panel, i)), count);
  }
}

// Brings `count` columns after `end` up to date with the steps from `first` to there.
void update_columns(Matrix a, int64_t first, int64_t end, int64_t count) {
  const int64_t steps = end - first, rest = a.rows - end;
  const Matrix top = block(a, first, end, steps, count);
  solve(block(a, first, first, steps, steps), top, true);
  subtract_product(block(a, end, end, rest, count), block(a, end, first, rest, steps), top);
}

void eliminate(Matrix a, int64_t first, int64_t count, float* swaps, float* scratch) {
  if (count <= kLanes) return eliminate_panel(a, first, static_cast<int>(count), swaps, scratch);
  const int64_t half = first_half(count);
  eliminate(a, first, half, swaps, scratch);
  update_columns(a, first, first + half, count - half);
  eliminate(a, first + half, count - half, swaps, scratch);
}

void lu(Matrix a, float* swaps, float* scratch) {
  const int64_t steps = least(a.rows, a.columns);
  eliminate(a, 0, steps, swaps, scratch);
  if (a.columns > steps) update_columns(a, 0, steps, a.columns - steps);
}

constexpr LinalgKernels kTable{kLanes, cholesky, lu, solve_lower, subtract_product, transpose_into};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const LinalgKernels& kernel_table<LinalgKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
