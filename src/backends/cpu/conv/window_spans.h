// Where along an axis a window meets the padding.
#pragma once

#include <algorithm>

#include "backends/cpu/gemm/kernels/patches.h"
#include "core/checked.h"

namespace fusee::detail::cpu {

// Neighbouring outputs whose windows have the same taps inside the input.
struct WindowSpan {
  int64_t begin;
  int64_t end;
  int64_t first_tap;
  int64_t taps;

  bool operator==(const WindowSpan&) const = default;
};

// The longest span that starts at output `begin`.
inline WindowSpan span_from(const WindowAxis& axis, int64_t begin) {
  const int64_t origin = begin * axis.stride - axis.padding;
  const auto taps_before = [&](int64_t position) {
    return std::min(ceil_div(std::max<int64_t>(position - origin, 0), axis.dilation), axis.taps);
  };
  // Of the taps before a position, the last is the next to reach it.
  const auto outputs_until = [&](int64_t position, int64_t taps) {
    if (taps == 0) return axis.output;
    return ceil_div(position - origin - (taps - 1) * axis.dilation, axis.stride);
  };
  const int64_t first = taps_before(0), last = taps_before(axis.input);
  const int64_t length =
      std::min({outputs_until(0, first), outputs_until(axis.input, last), axis.output - begin});
  return {begin, begin + length, first, last - first};
}

// The share of all the windows' taps that lie inside the input. It takes a large axis to have no
// padding, and so is quick and safe on sizes that no plan has yet held to its limits.
inline double share_inside(const Patches& patches) {
  constexpr int64_t kLarge = 1024;
  double share = 1;
  for (const WindowAxis& axis : patches.axes) {
    const auto sizes = {axis.input,  axis.output,   axis.taps,
                        axis.stride, axis.dilation, axis.padding};
    if (std::max(sizes) > kLarge || std::min(sizes) < 0 || axis.output * axis.taps == 0) continue;
    int64_t inside = 0;
    for (WindowSpan span{}; span.end < axis.output;) {
      span = span_from(axis, span.end);
      inside += (span.end - span.begin) * span.taps;
    }
    share *= static_cast<double>(inside) / static_cast<double>(axis.output * axis.taps);
  }
  return share;
}

}  // namespace fusee::detail::cpu
