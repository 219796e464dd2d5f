#include "backends/cpu/gemm/tile_grid.h"

#include <algorithm>

namespace fusee::detail::cpu {
namespace {

// Handing a step to other threads, which may be asleep, and reading their results from another
// core's cache.
constexpr double kSharingCycles = 12000;
// Enough work that taking it costs nothing by comparison.
constexpr double kGrainCycles = 4000;
// Cores never run quite alike, so at the end of a step the others wait for part of a tile,
// or, if the tiles are few, for the slowest core's lag.
constexpr double kIdleTiles = 0.3;
constexpr double kLag = 0.12;

// 1, 2, 3, 4, 6, 8, 12, 16...
int64_t next_count(int64_t n) { return (n & (n - 1)) == 0 ? n + ceil_div(n, 2) : n / 3 * 4; }

}  // namespace

TileGrid::TileGrid(const GridRequest& request)
    : rows_(request.rows),
      columns_(request.columns),
      column_unit_(request.column_unit),
      units_(ceil_div(request.columns, request.column_unit)) {
  for (int64_t down = 1; down <= rows_; down = next_count(down)) {
    for (int64_t across = 1; across <= units_; across = next_count(across)) {
      const int64_t tiles = request.matrices * down * across;
      const double largest = request.cycles(
          ceil_div(rows_, down), std::min(columns_, ceil_div(units_, across) * column_unit_));
      const double usual = request.cycles(ceil_div(rows_, down), ceil_div(columns_, across));
      double cycles = largest + usual * static_cast<double>(ceil_div(tiles, request.threads) - 1);
      if (tiles > 1 && request.threads > 1) {
        cycles += kSharingCycles + std::min(kIdleTiles * largest, kLag * cycles);
      }
      if (cycles < cycles_) {
        cycles_ = cycles;
        row_parts_ = down;
        column_parts_ = across;
        const bool shared = usual * static_cast<double>(tiles) > 2 * kSharingCycles;
        grain_size_ = shared ? static_cast<int64_t>(kGrainCycles / usual) + 1 : tiles;
      }
    }
  }
}

Region TileGrid::operator[](int64_t tile) const {
  // A thread starts on a run of tiles. That run should split the larger operand and share the
  // smaller, so that each core fetches only its part of the larger.
  const bool split_rows = rows_ > columns_;
  const int64_t down = split_rows ? tile / column_parts_ : tile % row_parts_;
  const int64_t across = split_rows ? tile % column_parts_ : tile / row_parts_;
  const int64_t row = rows_ * down / row_parts_;
  const int64_t column = units_ * across / column_parts_ * column_unit_;
  const int64_t column_end = units_ * (across + 1) / column_parts_ * column_unit_;
  return {.row = row,
          .rows = rows_ * (down + 1) / row_parts_ - row,
          .column = column,
          .columns = std::min(column_end, columns_) - column};
}

}  // namespace fusee::detail::cpu
