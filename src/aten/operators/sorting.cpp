// Sorts, order statistics and searches.
#include <array>
#include <cmath>

#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

Value is_nan(Value x) { return apply(Fn::not_equal, x, x); }
Value count_of(Value like, const Size& count) { return size_value(*like.graph, count); }
Value flat(Value x) { return reshape(x, {x.numel()}); }

// A call's tensor with an axis to order it along: all its elements, if the call names no axis.
struct Lanes {
  Value x;
  int axis = 0;

  explicit Lanes(const Call& call)
      : x(call.has("dim") ? with_rank(call.self(), 1) : flat(call.self())),
        axis(call.has("dim") ? call["dim"].axis(x.rank()) : 0) {}

  Size length() const { return x.size(axis); }
  Value order() const { return emit(op::Argsort{axis, false, length()}, {widen(x)}); }
  Value pick(Value from, Value places) const { return emit(op::Gather{axis}, {from, places}); }
  Value numbers() const { return reduce(convert(~is_nan(x), i64), Reduction::sum, {axis}); }
};

Results leading(const Call& call, const Lanes& lanes, bool descending, const Size& count) {
  // The sort is always stable and complete, which every setting of these allows.
  call.ignore({"stable", "sorted"});
  const Value order = emit(op::Argsort{lanes.axis, descending, count}, {widen(lanes.x)});
  const Shape shape = call.self().rank() == 0 ? Shape{} : order.shape();
  return {reshape(lanes.pick(lanes.x, order), shape), reshape(order, shape)};
}

Results sort(const Call& call) {
  const Lanes lanes(call);
  return leading(call, lanes, call["descending"].flag(), lanes.length());
}

// The element of each lane at `index`, and that index, as a reduction returns them.
Results selected(const Call& call, const Lanes& lanes, Value index) {
  const bool kept = call.has("keepdim") && call["keepdim"].flag() && call.self().rank() > 0;
  const Axes dropped = kept ? Axes{} : Axes{lanes.axis};
  const Value values = squeeze(lanes.pick(lanes.x, index), dropped);
  return call.has("dim") ? Results{values, squeeze(index, dropped)} : Results{values};
}

Table::Lowering median(bool ignores_nan) {
  return [ignores_nan](const Call& call) -> Results {
    const Lanes lanes(call);
    if (!call.has("dim") && lanes.length() == 0) return scalar_like(lanes.x, NAN);
    const Value numbers = lanes.numbers();
    Value place = apply(Fn::max, numbers - 1, 0) / 2;
    // NaN sorts last, so the first one is right behind the numbers.
    if (!ignores_nan) place = select(numbers < count_of(place, lanes.length()), numbers, place);
    return selected(call, lanes, lanes.pick(lanes.order(), place));
  };
}

Results mode(const Call& call) {
  const Lanes lanes(call);
  const Value order = lanes.order();
  const Value sorted = lanes.pick(lanes.x, order);
  const Value place = positions(sorted, lanes.axis);
  const Value previous = emit(op::Take{lanes.axis}, {sorted, apply(Fn::max, flat(place) - 1, 0)});
  const Value starts = select(apply(Fn::equal, sorted, previous), scalar_like(place, 0), place);
  const Value run = place - emit(op::Scan{Reduction::max, lanes.axis}, {starts});
  return selected(call, lanes, lanes.pick(order, reduce(run, Reduction::argmax, {lanes.axis})));
}

// The values at fractional places of sorted lanes.
Value interpolated(const Lanes& lanes, Value sorted, Value place, const std::string& how) {
  const auto at = [&](Fn rounding) {
    return lanes.pick(sorted, convert(apply(rounding, place), i64));
  };
  if (how == "lower") return at(Fn::floor);
  if (how == "higher") return at(Fn::ceil);
  if (how == "nearest") return at(Fn::round);
  const Value weight =
      how == "midpoint" ? scalar_like(place, 0.5) : place - apply(Fn::floor, place);
  const Value below = at(Fn::floor);
  const Value above = at(Fn::ceil);
  return select(weight < 0.5, below + weight * (above - below),
                above - (above - below) * (1 - weight));
}

Table::Lowering quantile(bool ignores_nan) {
  return [ignores_nan](const Call& call) {
    const Lanes lanes(call);
    const Value given = call["q"].as(lanes.x.dtype());
    Shape along(lanes.x.rank(), 1);
    along[lanes.axis] = given.numel();
    const Value q = reshape(given, along);
    const Value last = convert(apply(Fn::max, lanes.numbers() - 1, 0), q.dtype());
    Value place = q * last;
    if (!ignores_nan) {
      const Value length = count_of(q, lanes.length());
      place = select(lanes.numbers() < length, convert(length - 1, q.dtype()), place);
    }
    // A quantile outside [0, 1] has to fail as an index.
    place = select((q >= 0) & (q <= 1), place, scalar_like(q, -1));
    const Value values = interpolated(lanes, lanes.pick(lanes.x, lanes.order()), place,
                                      call["interpolation"].text());
    const bool kept = call["keepdim"].flag();
    Shape shape = given.shape();
    for (int axis = 0; axis < call.self().rank(); ++axis) {
      const bool reduced = !call.has("dim") || axis == lanes.axis;
      if (!reduced || kept) shape.push_back(reduced ? 1 : call.self().size(axis));
    }
    return reshape(move_axis(values, lanes.axis, 0), shape);
  };
}

Value search(Value sorted, Value values, bool right) {
  const Shape shape = sorted.shape();
  const Size rows = product(std::span(shape).first(shape.size() - 1));
  const Size each = shape.size() == 1 ? values.numel() : values.size(-1);
  const Value found = emit(op::Search{right},
                           {reshape(sorted, {rows, shape.back()}), reshape(values, {rows, each})});
  return reshape(found, values.shape());
}

Value search_sorted(const Call& call) {
  const Operand values = call["self"].operand();
  Value sorted = call[call.has("boundaries") ? "boundaries" : "sorted_sequence"].tensor();
  if (call.has("sorter")) {
    sorted = emit(op::Gather{sorted.rank() - 1}, {sorted, call["sorter"].tensor()});
  }
  const DType dtype = result_type(std::array{Operand{sorted}, values});
  const bool by_side = call.has("side") && call["side"].text() == "right";
  const bool right = call["right"].flag() || by_side;
  const Value found = search(convert(sorted, dtype), convert(values.value, dtype), right);
  return convert(found, call["out_int32"].flag() ? i32 : i64);
}

Value is_in(const Call& call) {
  call.ignore({"assume_unique"});
  const DType dtype = result_type(std::array{call.at(0).operand(), call.at(1).operand()});
  const Value x = call.at(0).as(dtype);
  const Value tests = flat(call.at(1).as(dtype));
  const Value sorted =
      emit(op::Take{}, {tests, emit(op::Argsort{0, false, tests.numel()}, {tests})});
  // A value above all the tests is compared with an extra element, which does not count.
  const Value place = search(sorted, x, false);
  const Value nearest =
      emit(op::Take{}, {emit(op::Pad{{0}, {1}}, {sorted, scalar_like(x, 0)}), place});
  const Value found = apply(Fn::equal, nearest, x) & (place < count_of(x, tests.numel()));
  return call["invert"].flag() ? ~found : found;
}

const Family family([](Table& table) {
  table.add("sort", sort);
  table.add("argsort", [](const Call& call) { return sort(call).values[1]; });
  table.add("topk", [](const Call& call) {
    return leading(call, Lanes(call), call["largest"].flag(), call["k"].size());
  });
  table.add("kthvalue", [](const Call& call) {
    const Lanes lanes(call);
    const Size k = call["k"].size();
    const Value order = emit(op::Argsort{lanes.axis, false, k}, {widen(lanes.x)});
    return selected(call, lanes, slice(order, lanes.axis, k - 1, 1));
  });
  table.add("median", median(false));
  table.add("nanmedian", median(true));
  table.add("mode", mode);
  table.add("quantile", quantile(false));
  table.add("nanquantile", quantile(true));
  table.add("searchsorted bucketize", search_sorted);
  table.add("isin", is_in);
});

}  // namespace
}  // namespace fusee::detail::aten
