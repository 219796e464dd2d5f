#include "core/strides.h"

#include <functional>

#include "core/checked.h"
#include "core/extent.h"

namespace fusee::detail {

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = checked_mul(stride, std::max<int64_t>(shape[axis], 1));
  }
  return strides;
}

bool is_dense(const Dims& shape, const Dims& strides) {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return shape.product() == 0;
    expected = checked_mul(expected, shape[axis]);
  }
  return true;
}

std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  if (is_dense(shape, strides)) return dense_strides(target);
  Dims runs = shape;
  Dims run_strides = strides;
  merge_axes(runs, std::span(&run_strides, 1));
  // Each run of evenly spaced elements has to split into whole axes of the target.
  Dims result = target;
  size_t run = runs.size() - 1;
  int64_t taken = 1;
  for (size_t axis = target.size(); axis-- > 0;) {
    if (taken == runs[run] && run > 0) {
      --run;
      taken = 1;
    }
    result[axis] = run_strides[run] * taken;
    taken *= target[axis];
    if (runs[run] % taken != 0) return std::nullopt;
  }
  return result;
}

Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  Dims result = Dims::filled(target.size(), 0);
  const size_t added = target.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result[added + axis] = strides[axis];
  }
  return result;
}

void merge_axes(Dims& shape, std::span<Dims> strides) {
  size_t kept = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = shape[axis];
    if (size == 1) continue;
    const bool merges = kept > 0 && std::ranges::all_of(strides, [&](const Dims& s) {
                          return s[kept - 1] == s[axis] * size;
                        });
    if (merges) {
      shape[kept - 1] *= size;
    } else {
      shape[kept++] = size;
    }
    for (Dims& s : strides) s[kept - 1] = s[axis];
  }
  const auto trim = [kept](Dims& dims) {
    dims = kept == 0 ? Dims{1} : Dims(std::span(dims.data(), kept));
  };
  trim(shape);
  for (Dims& s : strides) trim(s);
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0) return false;
  const auto x = extent(a);
  const auto y = extent(b);
  const std::less<> before;
  return before(x.data(), y.data() + y.size()) && before(y.data(), x.data() + x.size());
}

}  // namespace fusee::detail
