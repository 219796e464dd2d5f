#include "eval/inner_products.h"

#include "eval/arithmetic.h"

namespace fusee::detail::eval {
namespace {

// Eight sums at a time hide the latency of an addition, and still fit in registers.
constexpr int tile_rows = 4;
constexpr int tile_columns = 2;

// Rows of `a` that stay in cache while all of `b` streams past.
constexpr int64_t block_rows = 32;

template <class T>
void compute_tile(const InnerProducts& p, int64_t row, int64_t column) {
  // Past an edge the last row is used again, and its sums are dropped.
  const T* a[tile_rows];
  const T* b[tile_columns];
  for (int i = 0; i < tile_rows; ++i) {
    a[i] = static_cast<const T*>(p.a) + std::min(row + i, p.a_rows - 1) * p.depth;
  }
  for (int j = 0; j < tile_columns; ++j) {
    b[j] = static_cast<const T*>(p.b) + std::min(column + j, p.b_rows - 1) * p.depth;
  }
  T sums[tile_rows][tile_columns] = {};
  for (int64_t k = 0; k < p.depth; ++k) {
#pragma GCC unroll 4
    for (int i = 0; i < tile_rows; ++i) {
#pragma GCC unroll 2
      for (int j = 0; j < tile_columns; ++j) sums[i][j] = plus(sums[i][j], times(a[i][k], b[j][k]));
    }
  }
  for (int i = 0; i < tile_rows && row + i < p.a_rows; ++i) {
    for (int j = 0; j < tile_columns && column + j < p.b_rows; ++j) {
      static_cast<T*>(p.out)[(row + i) * p.out_stride + column + j] = sums[i][j];
    }
  }
}

}  // namespace

void compute(const InnerProducts& products, DType wide) {
  with_wide_type(wide, [&]<class T>(T) {
    for (int64_t block = 0; block < products.a_rows; block += block_rows) {
      const int64_t end = std::min(block + block_rows, products.a_rows);
      for (int64_t column = 0; column < products.b_rows; column += tile_columns) {
        for (int64_t row = block; row < end; row += tile_rows) {
          compute_tile<T>(products, row, column);
        }
      }
    }
  });
}

}  // namespace fusee::detail::eval
