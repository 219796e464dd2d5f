#include <limits>

#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

// No axes stand for all of them.
Axes reduced_axes(const Call& call) {
  const int rank = call.self().rank();
  const Axes axes = call["dim"].axes(rank);
  return axes.empty() || rank == 0 ? axis_range(0, rank) : axes;
}

Value without_kept_axes(const Call& call, Value result, const Axes& axes) {
  return call.has("keepdim") && call["keepdim"].flag() ? result : squeeze(result, axes);
}

// Sums and products of integers and bool are int64.
DType accumulated_dtype(const Call& call) {
  const DType dtype = call.self().dtype();
  return call.dtype_or(is_integer(dtype) || dtype == boolean ? i64 : dtype);
}

using Formula = std::function<Value(const Call&, Value, const Axes&)>;

// A reduction of self in `dtype`, which a half type is only rounded to at the end.
Value reduction(const Call& call, DType dtype, const Formula& formula) {
  const Axes axes = reduced_axes(call);
  const Value result = formula(call, widen(call.at(0).as(dtype)), axes);
  return without_kept_axes(call, convert(result, dtype), axes);
}

Formula plain(Reduction kind) {
  return [kind](const Call&, Value x, const Axes& axes) { return reduce(x, kind, axes); };
}

Table::Lowering on_floats(Formula formula) {
  return [formula](const Call& call) {
    return reduction(call, call.dtype_or(inexact(call.self().dtype())), formula);
  };
}

Value variance(const Call& call, Value x, const Axes& axes) {
  Value correction = scalar_like(x, call.has("unbiased") && !call["unbiased"].flag() ? 0 : 1);
  if (call.has("correction")) correction = call["correction"].as(x.dtype());
  Size count = 1;
  for (int axis : axes) count = count * x.size(axis);
  const Value freedom = convert(size_value(call.graph(), count), x.dtype()) - correction;
  const Value deviation = x - mean(x, axes);
  return reduce(deviation * deviation, Reduction::sum, axes) / apply(Fn::max, freedom, 0);
}

Value vector_norm(const Call& call, Value x, const Axes& axes) {
  const double order = call["ord"].real();
  if (order == 2) return apply(Fn::sqrt, reduce(x * x, Reduction::sum, axes));
  if (order == 0)
    return reduce(convert(apply(Fn::not_equal, x, 0), x.dtype()), Reduction::sum, axes);
  const Value magnitude = apply(Fn::abs, x);
  if (order == 1) return reduce(magnitude, Reduction::sum, axes);
  if (std::abs(order) == std::numeric_limits<double>::infinity()) {
    return reduce(magnitude, order > 0 ? Reduction::max : Reduction::min, axes);
  }
  return apply(Fn::pow, reduce(apply(Fn::pow, magnitude, order), Reduction::sum, axes), 1 / order);
}

// `any`, or with `negated`, `all`. Counting gives the right answer for no elements too.
Table::Lowering quantifier(bool negated) {
  return [negated](const Call& call) {
    const bool none = call["dim"].is_list() && call["dim"].list().empty();
    const Axes axes = none ? Axes{} : reduced_axes(call);
    const Value truth = call.at(0).as(boolean);
    const Value count = reduce(convert(negated ? ~truth : truth, i64), Reduction::sum, axes);
    const Value result = apply(negated ? Fn::equal : Fn::not_equal, count, 0);
    return convert(without_kept_axes(call, result, axes), call.self().dtype() == u8 ? u8 : boolean);
  };
}

Value position_of(const Call& call, Reduction kind) {
  const Value x = call.self();
  const Axes axes = reduced_axes(call);
  if (axes.size() == 1) return without_kept_axes(call, reduce(x, kind, axes), axes);
  const Value flat = reduce(reshape(x, {x.numel()}), kind, {0});
  return without_kept_axes(call, reshape(flat, Shape(x.rank(), 1)), axes);
}

void add_extreme(Table& table, const std::string& name, Reduction value, Reduction position) {
  const auto extreme = [value](const Call& call) {
    return reduction(call, call.self().dtype(), plain(value));
  };
  table.add(cat('a', name, ' ', name, ".default"), extreme);
  table.add("arg" + name, [position](const Call& call) { return position_of(call, position); });
  table.add(name + ".dim",
            [=](const Call& call) { return Results{extreme(call), position_of(call, position)}; });
}

void add_accumulation(Table& table, const std::string& name, Reduction kind) {
  table.add(name, [kind](const Call& call) {
    return reduction(call, accumulated_dtype(call), plain(kind));
  });
  table.add("cum" + name, [kind](const Call& call) {
    const Value x = with_rank(call.at(0).as(accumulated_dtype(call)), 1);
    return reshape(emit(op::Scan{kind, call["dim"].axis(x.rank())}, {x}), call.self().shape());
  });
}

const Family family([](Table& table) {
  add_accumulation(table, "sum", Reduction::sum);
  add_accumulation(table, "prod", Reduction::product);
  add_extreme(table, "max", Reduction::max, Reduction::argmax);
  add_extreme(table, "min", Reduction::min, Reduction::argmin);
  table.add("any", quantifier(false));
  table.add("all", quantifier(true));
  table.add("mean",
            on_floats([](const Call&, Value x, const Axes& axes) { return mean(x, axes); }));
  table.add("var", on_floats(variance));
  table.add("std", on_floats([](const Call& call, Value x, const Axes& axes) {
              return apply(Fn::sqrt, variance(call, x, axes));
            }));
  table.add("linalg_vector_norm", on_floats(vector_norm));
});

}  // namespace
}  // namespace fusee::detail::aten
