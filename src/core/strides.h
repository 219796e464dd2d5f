#pragma once

#include <array>
#include <optional>
#include <span>

#include "fusee/tensor.h"

namespace fusee::detail {

Dims dense_strides(const Dims& shape);

bool is_dense(const Dims& shape, const Dims& strides);

// The strides that read the same elements under another shape, if there are any.
std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& target);

// The strides that repeat the elements to fill `target`. Axes are matched from the right.
Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target);

// Drops axes of size 1, and merges neighbours that every set of strides walks as one.
// At least one axis is left.
void merge_axes(Dims& shape, std::span<Dims> strides);

// Whether two tensors' elements may lie at the same addresses.
bool may_overlap(const Tensor& a, const Tensor& b);

// Calls `row(offsets, length, steps)` for runs that cover `shape` in row-major order, with one
// offset and one step, in elements, for each set of strides.
template <size_t N, class Row>
void for_each_row(Dims shape, std::array<Dims, N> strides, Row row) {
  if (shape.product() == 0) return;
  merge_axes(shape, strides);
  const size_t last = shape.size() - 1;
  std::array<int64_t, N> offsets{};
  std::array<int64_t, N> steps{};
  for (size_t i = 0; i < N; ++i) steps[i] = strides[i][last];
  Dims index = Dims::filled(last, 0);
  while (true) {
    row(offsets, shape[last], steps);
    size_t axis = last;
    for (; axis > 0 && ++index[axis - 1] == shape[axis - 1]; --axis) {
      index[axis - 1] = 0;
      for (size_t i = 0; i < N; ++i) offsets[i] -= strides[i][axis - 1] * (shape[axis - 1] - 1);
    }
    if (axis == 0) return;
    for (size_t i = 0; i < N; ++i) offsets[i] += strides[i][axis - 1];
  }
}

}  // namespace fusee::detail
