#include "backends/cpu/elementwise/planes.h"

#include <cstdlib>
#include <numeric>

namespace fusee::detail::cpu {
namespace {

// A matrix smaller than this does not pay for the calls that it takes.
constexpr int64_t kSmallPlane = 128;

// Takes merged axes, the last of which gives the columns and the one before it the rows.
Planes split(const Dims& shape, const std::vector<Dims>& strides) {
  const size_t rank = shape.size();
  const auto stack_of = [rank](const Dims& dims) {
    return rank > 2 ? Dims(std::span(dims.data(), rank - 2)) : Dims{1};
  };
  Planes planes{
      .stack = stack_of(shape), .rows = rank > 1 ? shape[rank - 2] : 1, .columns = shape.back()};
  planes.layouts.reserve(strides.size());
  for (const Dims& steps : strides) {
    planes.layouts.push_back({.stack_steps = stack_of(steps),
                              .row_step = planes.rows > 1 ? steps[rank - 2] : 0,
                              .column_step = planes.columns > 1 ? steps.back() : 1});
  }
  return planes;
}

void permute(Dims& shape, std::vector<Dims>& strides, const Dims& order) {
  const auto apply = [&](Dims& dims) {
    const Dims old = dims;
    for (size_t axis = 0; axis < order.size(); ++axis) dims[axis] = old[order[axis]];
  };
  apply(shape);
  for (Dims& steps : strides) apply(steps);
}

Dims identity(size_t rank) {
  Dims order = Dims::filled(rank, 0);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// The axis along which a view is contiguous, if it jumps along the last.
std::optional<size_t> transposed_axis(const Dims& shape, const std::vector<Dims>& strides) {
  for (const Dims& steps : strides) {
    if (std::abs(steps.back()) <= 1) continue;
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
      if (std::abs(steps[axis]) == 1) return axis;
    }
  }
  return std::nullopt;
}

// Makes one row of the axes from `first` on, with a table of offsets for each view that needs one.
Planes fold_into_columns(Dims shape, std::vector<Dims> strides, size_t first) {
  const auto tail = [first](const Dims& dims) {
    return Dims(std::span(dims.begin() + first, dims.end()));
  };
  const Dims folded = tail(shape);
  const auto shorten = [first](Dims& dims, int64_t last) {
    dims = Dims(std::span(dims.data(), first));
    dims.push_back(last);
  };
  std::vector<std::vector<int64_t>> tables(strides.size());
  for (size_t view = 0; view < strides.size(); ++view) {
    const auto even = reshaped_strides(folded, tail(strides[view]), {folded.product()});
    if (!even) {
      for_each_row<1>(folded, {tail(strides[view])}, [&](auto start, int64_t length, auto step) {
        for (int64_t i = 0; i < length; ++i) tables[view].push_back(start[0] + i * step[0]);
      });
    }
    shorten(strides[view], even ? even->back() : 0);
  }
  shorten(shape, folded.product());
  Planes planes = split(shape, strides);
  for (size_t view = 0; view < strides.size(); ++view) {
    planes.layouts[view].column_offsets = std::move(tables[view]);
  }
  return planes;
}

}  // namespace

Planes planes_in_order(Dims shape, std::vector<Dims> strides) {
  if (shape.size() > 2) {
    std::vector<int64_t> column_steps;
    const int64_t columns = shape.back();
    shape.pop_back();
    for (Dims& steps : strides) column_steps.push_back(steps.back()), steps.pop_back();
    merge_axes(shape, strides);
    shape.push_back(columns);
    for (size_t view = 0; view < strides.size(); ++view)
      strides[view].push_back(column_steps[view]);
  }
  if (shape.empty()) merge_axes(shape, strides);
  return split(shape, strides);
}

Planes planes_in_any_order(Dims shape, std::vector<Dims> strides) {
  if (!is_dense(shape, strides[0])) {
    Dims order = identity(shape.size());
    std::ranges::stable_sort(order, std::greater(),
                             [&](auto axis) { return std::abs(strides[0][axis]); });
    permute(shape, strides, order);
  }
  merge_axes(shape, strides);
  const size_t rank = shape.size();
  const std::optional<size_t> across = transposed_axis(shape, strides);
  const size_t row_axis = across.value_or(rank - 2);
  if (rank > 2 && shape[row_axis] * shape.back() < kSmallPlane) {
    size_t first = rank - 1;
    int64_t columns = shape.back();
    while (first > 1 && columns * shape[first - 1] < kSmallPlane &&
           strides[0][first - 1] == columns * strides[0].back()) {
      columns *= shape[--first];
    }
    if (first < rank - 1) return fold_into_columns(shape, std::move(strides), first);
  }
  if (across) {
    Dims order = identity(rank);
    std::rotate(order.begin() + row_axis, order.begin() + row_axis + 1, order.end() - 1);
    permute(shape, strides, order);
  }
  Planes planes = split(shape, strides);
  planes.transposes = across.has_value();
  return planes;
}

Blocks::Blocks(const Planes& planes, int64_t capacity)
    : planes_(planes.stack.product()), rows_(planes.rows), columns_(planes.columns) {
  // A transpose has to use whole cache lines on both sides.
  const int64_t least_height = planes.transposes ? std::min<int64_t>(rows_, 32) : 1;
  const auto rounded = [](int64_t count) { return count > 16 ? count / 16 * 16 : count; };
  const int64_t widest = std::max<int64_t>(capacity / least_height, 1);
  width_ = columns_ <= widest ? columns_ : rounded(widest);
  height_ = rows_ <= capacity / width_ ? rows_ : rounded(capacity / width_);
  down_ = (rows_ + height_ - 1) / height_;
  across_ = (columns_ + width_ - 1) / width_;
}

}  // namespace fusee::detail::cpu
