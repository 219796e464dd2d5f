#include <limits>

#include "aten/complex_parts.h"
#include "aten/table.h"
#include "ir/composites.h"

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

// A measure of size, which is real for complex numbers too.
Table::Lowering measure(Formula formula) {
  return [formula](const Call& call) {
    const Value result = on_floats(formula)(call).values[0];
    return convert(result, part_dtype(result.dtype()));
  };
}

Value squared_magnitude(Value x) {
  return is_complex(x.dtype()) ? convert(x * apply(Fn::conj, x), part_dtype(x.dtype())) : x * x;
}

// Unlike a sum, this does not round its input to a half type first.
Value average(const Call& call) {
  const DType dtype = call.dtype_or(call.self().dtype());
  if (dtype != inexact(dtype)) unsupported(cat("a mean in ", dtype, ", which PyTorch refuses too"));
  const Axes axes = reduced_axes(call);
  const Value result = mean(call.at(0).as(compute_dtype(dtype)), axes);
  return without_kept_axes(call, convert(result, dtype), axes);
}

// As in eager, float32 is summed in float64, where its squares neither overflow nor underflow and
// its mean is as good as exact.
Value in_double(Value x) { return convert(x, is_complex(x.dtype()) ? c128 : f64); }

Value variance(const Call& call, Value given, const Axes& axes) {
  const Value x = in_double(given);
  const DType real = part_dtype(x.dtype());
  Value correction =
      scalar(call.graph(), real, call.has("unbiased") && !call["unbiased"].flag() ? 0 : 1);
  if (call.has("correction")) correction = call["correction"].as(real);
  Size count = 1;
  for (int axis : axes) count = count * x.size(axis);
  const Value freedom = convert(size_value(call.graph(), count), real) - correction;
  const Value squares =
      squared_magnitude(x.dtype() == given.dtype() ? centred(x, axes) : x - mean(x, axes));
  return reduce(squares, Reduction::sum, axes) / apply(Fn::max, freedom, 0);
}

Value deviation(const Call& call, Value x, const Axes& axes) {
  return apply(Fn::sqrt, variance(call, x, axes));
}

void add_spread(Table& table, const std::string& name, const Formula& formula) {
  table.add(name, measure(formula));
  table.add(name + "_mean", [formula](const Call& call) {
    const auto centre =
        on_floats([](const Call&, Value x, const Axes& axes) { return mean(in_double(x), axes); });
    return Results{measure(formula)(call).values[0], centre(call).values[0]};
  });
}

Value log_sum_exp(const Call& /*call*/, Value x, const Axes& axes) {
  const Value top = peak(convert(x, part_dtype(x.dtype())), axes);
  // Only an infinity or NaN differs from itself by other than 0.
  const Value shift =
      select(apply(Fn::equal, top - top, 0), convert(top, x.dtype()), scalar_like(x, 0));
  return apply(Fn::log, reduce(apply(Fn::exp, x - shift), Reduction::sum, axes)) + shift;
}

Value vector_norm(const Call& call, Value x, const Axes& axes) {
  const double order = call["ord"].real();
  if (order == 2) return apply(Fn::sqrt, reduce(squared_magnitude(x), Reduction::sum, axes));
  if (order == 0)
    return reduce(convert(apply(Fn::not_equal, x, 0), x.dtype()), Reduction::sum, axes);
  const Value size = magnitude(x);
  if (order == 1) return reduce(size, Reduction::sum, axes);
  if (std::abs(order) == std::numeric_limits<double>::infinity()) {
    return reduce(size, order > 0 ? Reduction::max : Reduction::min, axes);
  }
  return apply(Fn::pow, reduce(apply(Fn::pow, size, order), Reduction::sum, axes), 1 / order);
}

// `any`, or with `negated`, `all`. A sum of bools is their or, and unlike a max takes no elements
// too.
Table::Lowering quantifier(bool negated) {
  return [negated](const Call& call) {
    const bool none = call["dim"].is_list() && call["dim"].list().empty();
    const Axes axes = none ? Axes{} : reduced_axes(call);
    const Value truth = call.at(0).as(boolean);
    const Value found = reduce(negated ? ~truth : truth, Reduction::sum, axes);
    const Value result = negated ? ~found : found;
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
  // Of equal extremes the latest counts, and so does the latest NaN.
  table.add("cum" + name, [value](const Call& call) {
    const Value x = with_rank(call.self(), 1);
    const int axis = call["dim"].axis(x.rank());
    const Value running = emit(op::Scan{value, axis}, {x});
    const Value leads = apply(Fn::equal, x, running) | apply(Fn::not_equal, x, x);
    const Value places = select(leads, positions(x, axis), scalar(call.graph(), i64, 0));
    const Value latest = emit(op::Scan{Reduction::max, axis}, {places});
    return Results{reshape(running, call.self().shape()), reshape(latest, call.self().shape())};
  });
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
  table.add("any _is_any_true", quantifier(false));
  table.add("all _is_all_true", quantifier(true));
  table.add("mean", average);
  add_spread(table, "var", variance);
  add_spread(table, "std", deviation);
  table.add("linalg_vector_norm", measure(vector_norm));
  table.add("logsumexp", on_floats(log_sum_exp));
  table.add("logcumsumexp _logcumsumexp", [](const Call& call) {
    const Value x = with_rank(call.self(), 1);
    return reshape(emit(op::LogScan{call["dim"].axis(x.rank())}, {x}), call.self().shape());
  });
});

}  // namespace
}  // namespace fusee::detail::aten
