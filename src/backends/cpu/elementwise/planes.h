// Strided views of one shape, seen as a stack of matrices, which is what kernels take.
#pragma once

#include <algorithm>
#include <vector>

#include "core/strides.h"

namespace fusee::detail::cpu {

// A rectangle in one matrix of the stack.
struct Block {
  int64_t plane;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

struct Planes {
  // Where one view's elements lie.
  struct Layout {
    Dims stack_steps;
    int64_t row_step = 0;
    int64_t column_step = 0;
    // Each column's offset if they are unevenly spaced, and then the step is 0.
    std::vector<int64_t> column_offsets;

    const int64_t* offsets_from(int64_t column) const {
      return column_offsets.empty() ? nullptr : column_offsets.data() + column;
    }
  };

  Dims stack;
  int64_t rows = 1;
  int64_t columns = 1;
  std::vector<Layout> layouts;
  bool transposes = false;  // Some view runs down the columns.

  // The offset of a block's first element, without any column offset.
  int64_t offset(const Layout& layout, const Block& block) const {
    int64_t total = block.row * layout.row_step + block.column * layout.column_step;
    int64_t plane = block.plane;
    for (size_t axis = stack.size(); axis-- > 1; plane /= stack[axis]) {
      total += plane % stack[axis] * layout.stack_steps[axis];
    }
    return total + plane * layout.stack_steps[0];
  }
};

// Columns are the last axis, and rows stay in row-major order.
Planes planes_in_order(Dims shape, std::vector<Dims> strides);

// The arrangement that is quickest to walk. The first strides are those of the view that is
// written, whose columns are always evenly spaced.
Planes planes_in_any_order(Dims shape, std::vector<Dims> strides);

// Numbers the blocks, of at most `capacity` elements each, that cover some planes.
class Blocks {
 public:
  Blocks(const Planes& planes, int64_t capacity);

  int64_t count() const { return planes_ * down_ * across_; }

  template <class Visit>
  void for_each(int64_t begin, int64_t end, Visit visit) const {
    int64_t plane = begin / across_ / down_;
    int64_t row = begin / across_ % down_ * height_;
    int64_t column = begin % across_ * width_;
    for (int64_t index = begin; index < end; ++index) {
      visit(Block{plane, row, std::min(height_, rows_ - row), column,
                  std::min(width_, columns_ - column)});
      column += width_;
      if (column < columns_) continue;
      column = 0;
      row += height_;
      if (row < rows_) continue;
      row = 0;
      ++plane;
    }
  }

 private:
  int64_t planes_, rows_, columns_;
  int64_t height_, width_;
  int64_t down_, across_;
};

}  // namespace fusee::detail::cpu
