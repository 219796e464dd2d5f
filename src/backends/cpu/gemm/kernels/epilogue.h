// How a tile of sums leaves the registers, in any kernel that multiplies matrices.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"
#include "backends/cpu/simd/prefetch.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

// The slow way out of the registers, for a tile that ends within a vector.
[[gnu::noinline]] inline void apply_ragged_epilogue(const GemmBlock& g, const float* sums,
                                                    int64_t row, int rows, int64_t column) {
  const RegisterEpilogue& f = g.epilogue;
  const int columns = static_cast<int>(g.columns - column);
  for (int64_t r = row; r < row + rows; ++r) {
    for (int j = 0; j < columns; j += kLanes, sums += kLanes) {
      const int n = columns - j < kLanes ? columns - j : kLanes;
      float* c = g.c + r * g.c_stride + column + j;
      Vec x = load(sums);
      if (g.accumulate) x = x + load_first(c, n);
      if (f.bias != nullptr) x = x + load_first(f.bias + column + j, n);
      if (f.residual != nullptr) {
        x = x + load_first(f.residual + r * f.residual_stride + column + j, n);
      }
      if (f.clamp) x = min(broadcast(f.high), max(broadcast(f.low), x));
      store_first(c, x, n);
    }
  }
}

template <int R, int V>
FUSEE_INLINE void add_tile(Vec (&sums)[R][V], const float* p, int64_t stride) {
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r, p += stride) {
    FUSEE_UNROLL
    for (int v = 0; v < V; ++v) sums[r][v] = sums[r][v] + load(p + v * kLanes);
  }
}

template <int R, int V>
FUSEE_INLINE void store_tile(const Vec (&sums)[R][V], float* p, int64_t stride) {
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r, p += stride) {
    FUSEE_UNROLL
    for (int v = 0; v < V; ++v) store(p + v * kLanes, sums[r][v]);
  }
}

template <int R, int V>
FUSEE_INLINE void prefetch_tile(const float* p, int64_t stride) {
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r, p += stride) {
    FUSEE_UNROLL
    for (int j = 0; j < V * kLanes; j += kLine) __builtin_prefetch(p + j);
  }
}

// Fetches what the epilogue of a tile will write and read. Another core often holds those lines.
template <int R, int V>
FUSEE_INLINE void prefetch_results(const GemmBlock& g, int64_t row, int64_t column) {
  const float* c = g.c + row * g.c_stride + column;
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r, c += g.c_stride) {
    FUSEE_UNROLL
    for (int j = 0; j < V * kLanes; j += kLine) prefetch_to_write(c + j);
  }
  if (const RegisterEpilogue& f = g.epilogue; f.residual != nullptr) {
    prefetch_tile<R, V>(f.residual + row * f.residual_stride + column, f.residual_stride);
  }
}

template <int R, int V>
FUSEE_INLINE void apply_epilogue(const GemmBlock& g, Vec (&sums)[R][V], int64_t row,
                                 int64_t column) {
  if (column + V * kLanes > g.columns) {
    float spilled[R * V * kLanes];
    store_tile(sums, spilled, V * kLanes);
    apply_ragged_epilogue(g, spilled, row, R, column);
    return;
  }
  const RegisterEpilogue& f = g.epilogue;
  float* c = g.c + row * g.c_stride + column;
  if (g.accumulate) add_tile(sums, c, g.c_stride);
  if (f.bias != nullptr) add_tile(sums, f.bias + column, 0);
  if (f.residual != nullptr) {
    add_tile(sums, f.residual + row * f.residual_stride + column, f.residual_stride);
  }
  if (f.clamp) {
    const Vec low = broadcast(f.low);
    const Vec high = broadcast(f.high);
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      FUSEE_UNROLL
      for (int v = 0; v < V; ++v) sums[r][v] = min(high, max(low, sums[r][v]));
    }
  }
  store_tile(sums, c, g.c_stride);
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
