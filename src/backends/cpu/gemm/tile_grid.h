// Cuts a matrix of results into the tiles that threads take.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>

#include "core/checked.h"

namespace fusee::detail::cpu {

struct Region {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

struct GridRequest {
  int64_t matrices;  // of this size, which share the threads
  int64_t rows;
  int64_t columns;
  int64_t column_unit;  // tiles start at multiples of this
  int threads;
  // Estimates the cycles that a tile of so many rows and columns takes.
  std::function<double(int64_t, int64_t)> cycles;
};

class TileGrid {
 public:
  // The grid that the estimates say will finish first.
  explicit TileGrid(const GridRequest& request);

  int64_t size() const { return row_parts_ * column_parts_; }
  Region operator[](int64_t tile) const;
  int64_t max_rows() const { return ceil_div(rows_, row_parts_); }
  int64_t max_columns() const { return ceil_div(units_, column_parts_) * column_unit_; }
  // The estimate for all the tiles.
  double cycles() const { return cycles_; }
  // How many tiles a thread should take at once. It is all of them if they are not worth sharing.
  int64_t grain_size() const { return grain_size_; }

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t column_unit_;
  int64_t units_;
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
  int64_t grain_size_ = 1;
  double cycles_ = std::numeric_limits<double>::infinity();
};

}  // namespace fusee::detail::cpu
