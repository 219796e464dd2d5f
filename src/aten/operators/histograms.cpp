#include <cmath>

#include "aten/table.h"
#include "ir/composites.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

Value flat(Value x) { return reshape(x, {x.numel()}); }
Value number_like(Value like, const Size& size) {
  return convert(size_value(*like.graph, size), like.dtype());
}

// The outer edges, which are never one point.
struct Limits {
  Value low, high;

  Limits(Value least, Value most, double margin) {
    const Value widening = convert(apply(Fn::equal, least, most), least.dtype()) * margin;
    low = least - widening;
    high = most + widening;
  }

  static Limits of(Value x, double margin) {
    const Value is_empty = convert(size_value(*x.graph, equal(x.numel(), 0)), boolean);
    const Value least = select(is_empty, scalar_like(x, 0), -peak(-x, {0}));
    const Value most = select(is_empty, scalar_like(x, 1), peak(x, {0}));
    assert_all((least > -HUGE_VAL) & (most < HUGE_VAL),
               "A histogram takes its range from elements that are not all finite");
    return {least, most, margin};
  }
};

Value totals(const Size& count, Value bins, Value inside, Value weights) {
  const Value none = scalar_like(weights, 0);
  return emit(op::Scatter{0, Combine::add},
              {broadcast(none, {count}), select(inside, bins, scalar_like(bins, 0)),
               select(inside, weights, none)});
}

Value histc(const Call& call) {
  const Value x = flat(widen(call.self()));
  const Size count = call["bins"].size();
  const auto [low, high] = call["min"].real() == call["max"].real()
                               ? Limits::of(x, 1)
                               : Limits(call["min"].as(x.dtype()), call["max"].as(x.dtype()), 1);
  const Value place = convert((x - low) * number_like(x, count) / (high - low), i64);
  const Value bins = apply(Fn::min, place, number_like(place, count - 1));
  return convert(totals(count, bins, (x >= low) & (x <= high), scalar_like(bins, 1)),
                 call.self().dtype());
}

// `bins` is the edges themselves, or their count less one.
Value edges_for(const Call& call, Value x, const Arg& bins, size_t axis) {
  if (bins.is_tensor()) return bins.tensor();
  const std::vector<Arg> range = call["range"].list();
  const auto [low, high] = range.empty() ? Limits::of(x, 0.5)
                                         : Limits(range.at(2 * axis).as(x.dtype()),
                                                  range.at(2 * axis + 1).as(x.dtype()), 0.5);
  // In float64 the ends come out exact, so that the extreme elements are inside.
  const Value steps = convert(iota(call.graph(), bins.size() + 1), f64);
  const Value share = steps / number_like(steps, bins.size());
  return convert(convert(low, f64) * (1 - share) + convert(high, f64) * share, x.dtype());
}

// The counts, and then each axis's edges. `points` has a column for each axis.
Results histogram(const Call& call, Value points) {
  const std::vector<Arg> given = call["bins"].list();
  const auto axes = static_cast<int>(points.size(1).constant().value_or(0));
  if (axes == 0) unsupported("a number of dimensions that varies");
  std::vector<Value> results(1);
  Shape shape;
  Value bins = scalar(call.graph(), i64, 0);
  Value inside = scalar(call.graph(), boolean, 1);
  Value volumes = scalar_like(points, 1);
  for (int axis = 0; axis < axes; ++axis) {
    const Value x = flat(slice(points, 1, axis, 1));
    const Value edges = edges_for(call, x, given.at(given.size() == 1 ? 0 : axis), axis);
    const Size count = edges.numel() - 1;
    const Value inner = unsqueeze(slice(edges, 0, 1, count - 1), 0);
    bins = bins * number_like(bins, count) + flat(emit(op::Search{true}, {inner, unsqueeze(x, 0)}));
    inside = inside & (x >= slice(edges, 0, 0, 1)) & (x <= slice(edges, 0, count, 1));
    volumes = unsqueeze(volumes, axis) * (slice(edges, 0, 1, count) - slice(edges, 0, 0, count));
    shape.push_back(count);
    results.push_back(edges);
  }
  const Value weights = call.has("weight") ? flat(call["weight"].tensor()) : scalar_like(points, 1);
  Value counts = reshape(totals(product(shape), bins, inside, weights), shape);
  if (call["density"].flag()) {
    counts = counts / reduce(counts, Reduction::sum, axis_range(0, axes)) / volumes;
  }
  results[0] = counts;
  return results;
}

const Family family([](Table& table) {
  table.add("histc", histc);
  table.add("histogram",
            [](const Call& call) { return histogram(call, unsqueeze(flat(call.self()), 1)); });
  table.add("histogramdd", [](const Call& call) {
    return histogram(call, flatten(call.self(), 0, call.self().rank() - 2));
  });
});

}  // namespace
}  // namespace fusee::detail::aten
