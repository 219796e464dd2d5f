#pragma once

// Tables of positions, for the operators that read or write windows through `take` and `blend`.

#include "ir/builder.h"

namespace fusee::detail::aten {

// A position that stays negative whatever is added to it, so that a blend skips it.
inline constexpr double nowhere = -0x1p56;

// A size as a 0-d value of `like`'s dtype.
Value size_like(Value like, const Size& size);

Value integer_table(Graph& graph, const Ints& values);

// Given a table [T_i, M_i] for each axis, gives [T_0 T_1 ..., M_0 M_1 ...]: what `fn` makes of
// each combination of their entries.
Value combine_axes(std::span<const Value> tables, Fn fn);

// Row-major positions in `sizes` from a table of positions, which may be `nowhere`, for each axis.
Value flat_positions(std::vector<Value> tables, const Shape& sizes);

// A blend whose weights are all 1.
Value sum_taken(Value x, int axis, Value indices);

// How windows lie along one axis of `size` elements.
struct WindowAxis {
  Size size;
  int64_t extent = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Size before;  // Padding.
  Size count;   // Of windows.
};

// [extent, count]: the position under each tap, which in the padding is outside the axis.
Value tap_positions(Graph& graph, const WindowAxis& axis);

// Adds windows into the elements that they cover. The axis of x runs over the windows and then
// their taps, or with `taps_first` the other way round; in the result it runs over the elements.
Value overlap_add(Value x, int axis, std::span<const WindowAxis> axes, bool taps_first);

}  // namespace fusee::detail::aten
