#include "aten/windows.h"

#include <numeric>

namespace fusee::detail::aten {
namespace {

// [T, size]: for each element, the windows that cover it and with which tap, as one position.
Value contributions(Graph& graph, const WindowAxis& axis, const Size& window_step,
                    const Size& tap_step) {
  // The taps that can land on an element depend only on its phase, and lie `period` apart.
  const int64_t period = axis.stride / std::gcd(axis.stride, axis.dilation);
  Ints first_tap(axis.stride, axis.extent);
  for (int64_t tap = 0; tap < std::min(period, axis.extent); ++tap) {
    first_tap[tap * axis.dilation % axis.stride] = tap;
  }
  const Value at = iota(graph, axis.size) + size_value(graph, axis.before);
  const Value first =
      emit(op::Take{}, {integer_table(graph, first_tap), apply(Fn::floor_mod, at, axis.stride)});
  // Taps that would need a window past the last are left out, so there are no more than windows.
  const int64_t reach = period * axis.dilation;
  const Value excess = at - first * axis.dilation - size_like(at, (axis.count - 1) * axis.stride);
  const Value skipped = (apply(Fn::max, excess, 0) + (reach - 1)) / reach;
  const Size taps = min((axis.extent + period - 1) / period, axis.count);
  const Value tap = (unsqueeze(iota(graph, taps), 1) + skipped) * period + first;
  const Value window = (at - tap * axis.dilation) / axis.stride;
  return select((tap < axis.extent) & (window >= 0) & (window < size_like(at, axis.count)),
                window * size_like(at, window_step) + tap * size_like(at, tap_step),
                scalar_like(at, nowhere));
}

}  // namespace

Value size_like(Value like, const Size& size) {
  return convert(size_value(*like.graph, size), like.dtype());
}

Value integer_table(Graph& graph, const Ints& values) {
  Tensor table = Tensor::empty(i64, {std::ssize(values)});
  std::ranges::copy(values, table.data<int64_t>());
  return constant(graph, std::move(table));
}

Value combine_axes(std::span<const Value> tables, Fn fn) {
  Value all = tables[0];
  for (Value next : tables.subspan(1)) {
    all = apply(fn, unsqueeze(unsqueeze(all, 2), 1), unsqueeze(next, 1));
    all = flatten(flatten(all, 2, 3), 0, 1);
  }
  return all;
}

Value flat_positions(std::vector<Value> tables, const Shape& sizes) {
  for (size_t axis = 0; axis + 1 < tables.size(); ++axis) {
    Value& table = tables[axis];
    const Value step = size_like(table, product(std::span(sizes).subspan(axis + 1)));
    table = select(table < 0, table, table * step);
  }
  return combine_axes(tables, Fn::add);
}

Value sum_taken(Value x, int axis, Value indices) {
  return emit(op::Blend{axis}, {x, indices, broadcast(scalar_like(x, 1), indices.shape())});
}

Value tap_positions(Graph& graph, const WindowAxis& axis) {
  return unsqueeze(iota(graph, axis.extent), 1) * axis.dilation +
         (iota(graph, axis.count) * axis.stride - size_value(graph, axis.before));
}

Value overlap_add(Value x, int axis, std::span<const WindowAxis> axes, bool taps_first) {
  Size window_step = 1, tap_step = 1;
  for (const WindowAxis& each : axes) {
    if (taps_first) tap_step = tap_step * each.count;
    if (!taps_first) window_step = window_step * each.extent;
  }
  std::vector<Value> tables(axes.size());
  for (size_t i = axes.size(); i-- > 0;) {
    tables[i] = contributions(*x.graph, axes[i], window_step, tap_step);
    window_step = window_step * axes[i].count;
    tap_step = tap_step * axes[i].extent;
  }
  return sum_taken(x, axis, combine_axes(tables, Fn::add));
}

}  // namespace fusee::detail::aten
