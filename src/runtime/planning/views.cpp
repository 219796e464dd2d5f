#include "runtime/planning/views.h"

namespace fusee::detail {
namespace {

// A view's elements in the order of their addresses.
struct Lattice {
  int64_t first;
  Dims shape;
  Dims strides;  // Descending.

  explicit Lattice(const View& view) : first(view.ref.offset / element_size(view.dtype)) {
    std::vector<std::pair<int64_t, int64_t>> axes;
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      const int64_t stride = view.strides[axis], size = view.shape[axis];
      if (size == 1 || stride == 0) continue;
      if (stride < 0) first += stride * (size - 1);
      axes.emplace_back(std::abs(stride), size);
    }
    std::ranges::sort(axes, std::greater());
    for (const auto& [stride, size] : axes) strides.push_back(stride), shape.push_back(size);
  }
};

}  // namespace

View sliced(View view, size_t axis, int64_t start, int64_t length, int64_t step) {
  view.ref.offset += start * view.strides[axis] * element_size(view.dtype);
  view.shape[axis] = length;
  if (length > 1) view.strides[axis] *= step;
  return view;
}

bool coincide(const View& a, const View& b) {
  if (a.ref.buffer != b.ref.buffer || a.ref.offset != b.ref.offset || a.shape != b.shape) {
    return false;
  }
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool repeats_elements(const View& view) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] == 0) return true;
  }
  return false;
}

// Writes the start and each stride of the part as steps along the axes of the whole, and adds up
// how far they go.
bool contains(const View& whole, const View& part) {
  Lattice outer(whole);
  const Lattice inner(part);
  if (whole.ref.buffer != part.ref.buffer || inner.first < outer.first) return false;
  merge_axes(outer.shape, std::span(&outer.strides, 1));
  Dims reach = Dims::filled(outer.shape.size(), 0);
  const auto advance = [&](int64_t distance, int64_t times) {
    for (size_t axis = 0; axis < reach.size(); ++axis) {
      if (outer.shape[axis] == 1) continue;
      reach[axis] += distance / outer.strides[axis] * times;
      distance %= outer.strides[axis];
      if (reach[axis] >= outer.shape[axis]) return false;
    }
    return distance == 0;
  };
  bool inside = advance(inner.first - outer.first, 1);
  for (size_t axis = 0; inside && axis < inner.shape.size(); ++axis) {
    inside = advance(inner.strides[axis], inner.shape[axis] - 1);
  }
  return inside;
}

}  // namespace fusee::detail
