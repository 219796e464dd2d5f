// Resizing, an axis at a time. Positions are worked out in the precision that eager uses, since
// which element is the nearest can hang on the last bit.
#include <cmath>
#include <numbers>

#include "aten/interpolation.h"
#include "aten/spatial.h"
#include "aten/table.h"
#include "aten/windows.h"

namespace fusee::detail::aten {
namespace {

enum class Mode : uint8_t {
  nearest,
  nearest_exact,
  linear,
  cubic,
  smooth_linear,  // This and the rest are antialiased.
  smooth_cubic,
  lanczos
};

struct Resize {
  Size from;
  Size to;
  std::optional<double> factor;
  bool align_corners = false;

  // How far apart the result's elements lie in the input.
  Value step(Graph& graph, DType dtype) const {
    const auto ratio = [&](const Size& a, const Size& b) {
      return convert(size_value(graph, a), dtype) / convert(size_value(graph, b), dtype);
    };
    if (align_corners) return ratio((from - 1) * less(1, to), max(to - 1, 1));
    return factor ? scalar(graph, dtype, 1 / *factor) : ratio(from, to);
  }

  // No less than `width` steps.
  Size span(int64_t width) const {
    if (align_corners) return floor_div((from - 1) * width, max(to - 1, 1)) + 1;
    if (factor) return static_cast<int64_t>(static_cast<double>(width) / *factor) + 1;
    return floor_div(from * width, max(to, 1)) + 1;
  }

  // step * (i + before) - after for each element i of the result, rounded once.
  Value places(Graph& graph, DType dtype, double before, double after) const {
    const Value i = convert(iota(graph, to), f64);
    return convert(convert(step(graph, dtype), f64) * (i + before) - after, dtype);
  }
};

Value clamped(Value at, const Size& size) {
  return apply(Fn::max, apply(Fn::min, at, size_like(at, size - 1)), 0);
}

Value where(const Size& condition, Value then, Value otherwise) {
  return select(convert(size_value(*then.graph, condition), boolean), then, otherwise);
}

// Eager has a second kernel for `small` images, which rounds otherwise.
Value nearest_positions(Graph& graph, const Resize& resize, bool exact, DType dtype,
                        const Size& small) {
  const auto index = [&](Value place) { return clamped(convert(place, i64), resize.from); };
  if (exact) {
    return where(small, index(resize.places(graph, f32, 0.5, 0)),
                 index(convert(resize.places(graph, dtype, 0.5, 0.5) + 0.5, f32)));
  }
  const Value i = iota(graph, resize.to);
  const Value doubled =
      where(equal(resize.to, resize.from * 2), i / 2, index(resize.places(graph, f32, 0, 0)));
  return where(small, where(equal(resize.to, resize.from), i, doubled),
               index(convert(resize.places(graph, dtype, 0, 0), f32)));
}

Value interpolate(Value x, int axis, const Resize& resize, bool cubic) {
  Graph& graph = *x.graph;
  const double half = resize.align_corners ? 0 : 0.5;
  Value place = resize.places(graph, x.dtype(), half, half);
  if (!cubic) {
    place = where(equal(resize.from, resize.to), convert(iota(graph, resize.to), x.dtype()),
                  apply(Fn::max, place, 0));
  }
  const Value below = apply(Fn::min, apply(Fn::floor, place), size_like(x, resize.from - 1));
  const Taps taps = taps_around(below, apply(Fn::min, place - below, 1), cubic);
  Value places = clamped(convert(taps.places, i64), resize.from);
  // An axis that keeps its size is copied, also where only the call shows that. A weight of 0 would
  // spread a NaN or an infinity.
  const Size same = !cubic || resize.factor.value_or(1) == 1 ? equal(resize.from, resize.to) : 0;
  if (same != 0) {
    const Value is_read = apply(Fn::not_equal, taps.weights, 0);
    places = where(same, select(is_read, places, scalar_like(places, nowhere)), places);
  }
  return emit(op::Blend{axis}, {x, places, taps.weights});
}

Value smoothing_filter(Mode mode, Value distance) {
  if (mode == Mode::smooth_linear) return apply(Fn::max, 1 - distance, 0);
  if (mode == Mode::smooth_cubic) return cubic_filter(distance, -0.5);
  const auto sinc = [](Value x) {
    return select(x > 0, apply(Fn::sin, x * std::numbers::pi) / (x * std::numbers::pi),
                  scalar_like(x, 1));
  };
  return select(distance < 3, sinc(distance) * sinc(distance / 3), scalar_like(distance, 0));
}

// Shrinking widens the filter, and what of it lies inside the input is scaled to sum to 1.
Value smooth(Value x, int axis, const Resize& resize, Mode mode) {
  Graph& graph = *x.graph;
  const int64_t radius = mode == Mode::smooth_linear ? 1 : mode == Mode::smooth_cubic ? 2 : 3;
  const Value stretch = apply(Fn::max, resize.step(graph, x.dtype()), 1);
  const Value centre = resize.places(graph, x.dtype(), 0.5, 0);
  const Value first = apply(Fn::max, convert(centre - stretch * radius + 0.5, i64), 0);
  const Value end =
      apply(Fn::min, convert(centre + stretch * radius + 0.5, i64), size_like(first, resize.from));
  const Value tap = unsqueeze(iota(graph, max(resize.span(2 * radius), 2 * radius) + 1), 1);
  const Value at = first + tap, skipped = scalar_like(at, nowhere);
  const Value distance = apply(Fn::abs, (convert(at, x.dtype()) - centre + 0.5) / stretch);
  const Value weights = select(at < end, smoothing_filter(mode, distance), scalar_like(x, 0));
  const Value total = reduce(weights, Reduction::sum, {0});
  const Size same = equal(resize.from, resize.to);
  return emit(
      op::Blend{axis},
      {x,
       where(same, select(tap < 1, iota(graph, resize.to), skipped), select(at < end, at, skipped)),
       where(same, scalar_like(x, 1),
             select(apply(Fn::equal, total, 0), weights, weights / total))});
}

std::vector<Resize> resizes_of(const Call& call, int axes) {
  std::vector<Arg> factors = call["scale_factors"].list();
  if (call.overload() != "vec") {
    static constexpr std::string_view names[] = {"scales_d", "scales_h", "scales_w"};
    for (int i = 3 - axes; i < 3; ++i) factors.push_back(call[axes == 1 ? "scales" : names[i]]);
  }
  const Shape sizes = call["output_size"].sizes();
  std::vector<Resize> resizes;
  for (int i = 0; i < axes; ++i) {
    Resize resize{.from = call.self().size(i - axes),
                  .align_corners = call.has("align_corners") && call["align_corners"].flag()};
    if (!factors.empty() && !factors.at(i).is_none() && factors[i].real() > 0) {
      resize.factor = factors[i].real();
    }
    resize.to = sizes.empty() ? scale(resize.from, resize.factor.value_or(0)) : sizes.at(i);
    call.graph().require(both(less(0, resize.from), less(0, resize.to)),
                         "an image has pixels before and after it is resized");
    resizes.push_back(resize);
  }
  return resizes;
}

Value resized(const Call& call, int axes, Mode mode) {
  const std::vector<Resize> resizes = resizes_of(call, axes);
  const DType dtype = call.self().dtype();
  const bool picks = mode <= Mode::nearest_exact;
  if (!picks && !is_floating(dtype)) unsupported("interpolation of integers");
  const Size small = axes == 2 ? less_equal(resizes[0].to + resizes[1].to, 128) : 0;
  // The last axis may be the innermost and so the slowest: it goes where the image is smallest.
  Axes order = axis_range(0, axes);
  if (!always(less(resizes[0].to, resizes[0].from)) && resizes[0].factor.value_or(1) >= 1) {
    std::ranges::reverse(order);
  }
  Value x = picks ? call.self() : widen(call.self());
  for (const int i : order) {
    const Resize& resize = resizes[i];
    const int axis = x.rank() - axes + i;
    const bool heeds_factor = picks || mode == Mode::cubic;
    if (resize.from == resize.to && (!heeds_factor || resize.factor.value_or(1) == 1)) continue;
    if (picks) {
      x = emit(op::Take{axis}, {x, nearest_positions(call.graph(), resize, mode != Mode::nearest,
                                                     dtype == f64 ? f64 : f32, small)});
    } else {
      x = mode <= Mode::cubic ? interpolate(x, axis, resize, mode == Mode::cubic)
                              : smooth(x, axis, resize, mode);
    }
  }
  return convert(x, dtype);
}

const Family family([](Table& table) {
  const auto add = [&](std::string_view name, int axes, Mode mode) {
    table.add(name, [=](const Call& call) { return resized(call, axes, mode); });
  };
  for (int axes = 1; axes <= 3; ++axes) {
    add(cat("upsample_nearest", axes, 'd'), axes, Mode::nearest);
    add(cat("_upsample_nearest_exact", axes, 'd'), axes, Mode::nearest_exact);
  }
  add("upsample_linear1d", 1, Mode::linear);
  add("upsample_bilinear2d", 2, Mode::linear);
  add("upsample_trilinear3d", 3, Mode::linear);
  add("upsample_bicubic2d", 2, Mode::cubic);
  add("_upsample_bilinear2d_aa", 2, Mode::smooth_linear);
  add("_upsample_bicubic2d_aa", 2, Mode::smooth_cubic);
  add("_upsample_lanczos2d_aa", 2, Mode::lanczos);
});

}  // namespace
}  // namespace fusee::detail::aten
