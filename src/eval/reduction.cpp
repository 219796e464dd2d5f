#include <algorithm>
#include <numeric>

#include "eval/combination.h"
#include "eval/families.h"

namespace fusee::detail::eval {
namespace {

// A view of `x` with `axes` behind the others, so that in a dense copy each lane is one run.
Tensor with_axes_last(const Tensor& x, const Axes& axes) {
  Dims shape;
  Dims strides;
  for (const bool moved : {false, true}) {
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      if ((std::ranges::count(axes, static_cast<int>(axis)) > 0) != moved) continue;
      shape.push_back(x.shape()[axis]);
      strides.push_back(x.strides()[axis]);
    }
  }
  return {x.dtype(), shape, strides, x.data(), x.owner()};
}

// Undoes `with_axes_last` for one axis.
Tensor from_lanes(const Tensor& lanes, int axis, const Call& call) {
  Tensor out = call.empty_result();
  with_axes_last(out, {axis}).copy_from(converted(lanes, call.dtype));
  return out;
}

// Whether `a` comes before `b` in an ascending sort.
template <class T>
bool precedes(T a, T b) {
  if constexpr (Ordered<T>) {
    return a < b || (is_nan(b) && !is_nan(a));
  } else {
    throw Error("Complex numbers have no order.");
  }
}

template <class T>
int64_t position_of_extreme(Reduction kind, const T* lane, int64_t length) {
  int64_t best = 0;
  for (int64_t i = 0; i < length; ++i) {
    if constexpr (Ordered<T>) {
      if (is_nan(lane[i])) return i;
    }
    if (kind == Reduction::argmax ? precedes(lane[best], lane[i]) : precedes(lane[i], lane[best])) {
      best = i;
    }
  }
  return best;
}

}  // namespace

Tensor compute(const op::Reduce& op, const Call& call) {
  const int64_t count = call.shape.product();
  if (count == 0) return call.empty_result();
  const Tensor lanes = widened(with_axes_last(call.operands[0], op.axes));
  const int64_t length = lanes.numel() / count;
  const bool finds = op.kind == Reduction::argmax || op.kind == Reduction::argmin;
  const Tensor out = Tensor::empty(finds ? i64 : lanes.dtype(), call.shape);
  with_wide_type(lanes.dtype(), [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) {
      const T* lane = lanes.data<T>() + i * length;
      if (finds) {
        out.data<int64_t>()[i] = position_of_extreme(op.kind, lane, length);
        continue;
      }
      T total = initial(op.kind, lane);
      for (int64_t j = 0; j < length; ++j) total = combine(op.kind, total, lane[j]);
      out.data<T>()[i] = total;
    }
  });
  return converted(out, call.dtype);
}

Tensor compute(const op::Scan& op, const Call& call) {
  const Tensor lanes =
      converted_copy(with_axes_last(call.operands[0], {op.axis}), wide_dtype(call.dtype));
  const int64_t length = call.shape[op.axis];
  with_wide_type(call.dtype, [&]<class T>(T) {
    for (int64_t at = 0, end = lanes.numel(); at < end; at += length) {
      T* lane = lanes.data<T>() + at;
      T total = initial(op.kind, lane);
      for (int64_t j = 0; j < length; ++j) lane[j] = total = combine(op.kind, total, lane[j]);
    }
  });
  return from_lanes(lanes, op.axis, call);
}

Tensor compute(const op::LogScan& op, const Call& call) {
  const Tensor lanes = converted_copy(with_axes_last(call.operands[0], {op.axis}), f64);
  const int64_t length = call.shape[op.axis];
  auto* x = lanes.data<double>();
  for (int64_t i = 0, end = lanes.numel(); i < end; ++i) {
    if (i % length == 0) continue;
    // Two equal infinities have no difference.
    const double gap = x[i] == x[i - 1] ? 0 : std::abs(x[i] - x[i - 1]);
    x[i] = maximum(x[i], x[i - 1]) + std::log1p(std::exp(-gap));
  }
  return from_lanes(lanes, op.axis, call);
}

Tensor compute(const op::Search& op, const Call& call) {
  const Tensor sorted = widened(call.operands[0]);
  const Tensor values = widened(call.operands[1]);
  const int64_t length = sorted.shape()[1];
  Tensor out = call.empty_result();
  with_wide_type(sorted.dtype(), [&]<class T>(T) {
    for (int64_t i = 0, end = out.numel(); i < end; ++i) {
      const T* row = sorted.data<T>() + i / call.shape[1] * length;
      const T value = values.data<T>()[i];
      const auto comes_first = [&](T x) {
        return op.right ? !precedes(value, x) : precedes(x, value);
      };
      out.data<int64_t>()[i] = std::partition_point(row, row + length, comes_first) - row;
    }
  });
  return out;
}

Tensor compute(const op::Argsort& op, const Call& call) {
  const Tensor lanes = widened(with_axes_last(call.operands[0], {op.axis}));
  const Tensor order = Tensor::empty(i64, lanes.shape());
  const int64_t length = lanes.shape().back();
  int64_t at = 0;
  // Behind a `std::function`, the sort is compiled once and not for each type.
  std::function<bool(int64_t, int64_t)> before;
  with_wide_type(lanes.dtype(), [&]<class T>(T) {
    before = [&](int64_t a, int64_t b) {
      const T* lane = lanes.data<T>() + at;
      return op.descending ? precedes(lane[b], lane[a]) : precedes(lane[a], lane[b]);
    };
  });
  for (const int64_t end = lanes.numel(); at < end; at += length) {
    int64_t* positions = order.data<int64_t>() + at;
    std::iota(positions, positions + length, int64_t{0});
    std::stable_sort(positions, positions + length,
                     [&](int64_t a, int64_t b) { return before(a, b); });
  }
  Dims kept = order.shape();
  kept[kept.size() - 1] = call.shape[op.axis];
  return from_lanes({i64, kept, order.strides(), order.data()}, op.axis, call);
}

}  // namespace fusee::detail::eval
