// Random numbers, which agree with PyTorch's in distribution.
#include <cmath>
#include <numbers>

#include "aten/table.h"
#include "core/element.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

// The bits of a float dtype's significand.
int digits(DType dtype) { return dtype == f64 ? 53 : dtype == f32 ? 24 : dtype == f16 ? 11 : 8; }

// The type of a factory's result, or of a `_like` or an in-place form's.
Type drawn_type(const Call& call, DType otherwise) {
  if (!call["self"].is_tensor()) return {call.dtype_or(otherwise), call["size"].sizes()};
  return {call.dtype_or(call.self().dtype()), call.self().shape()};
}

// In [0, 1), in the dtype in which results of the type are computed.
Value uniform(Graph& graph, const Type& type) {
  if (!is_floating(type.dtype)) unsupported(cat("random numbers of ", type.dtype));
  return random_values(graph, compute_dtype(type.dtype), type.shape);
}

// As `uniform`, but so coarse that rounding to the type cannot give 1.
Value uniform_within(Graph& graph, const Type& type) {
  const Value u = uniform(graph, type);
  const double steps = std::ldexp(1, digits(type.dtype));
  return u.dtype() == type.dtype ? u : apply(Fn::floor, u * steps) / steps;
}

// Never 0, so that it may be divided by.
Value exponential(Graph& graph, const Type& type) {
  const Value u = uniform(graph, type);
  return apply(Fn::max, -apply(Fn::log, 1 - u), std::ldexp(1, -digits(u.dtype()) - 1));
}

// By the Box-Muller transform.
Value standard_normal(Graph& graph, const Type& type) {
  const Value radius = apply(Fn::sqrt, exponential(graph, type) * 2);
  return radius * apply(Fn::cos, uniform(graph, type) * (2 * std::numbers::pi));
}

Value parameter(const Call& call, std::string_view name, Value like) {
  return call[name].as(like.dtype());
}

// A lowering that draws a value for each element of a tensor, or of a new one.
Table::Lowering drawn(std::function<Value(const Call&, const Type&)> draw) {
  return [draw = std::move(draw)](const Call& call) {
    const Type type = drawn_type(call, call.default_float());
    return convert(draw(call, type), type.dtype);
  };
}

Value uniform_between(const Call& call, const Type& type) {
  const Value u = uniform_within(call.graph(), type);
  const Value from = parameter(call, "from", u);
  const Value to = parameter(call, "to", u);
  assert_all(from <= to, "A uniform distribution's range ends before it starts");
  const Value x = convert(from + u * (to - from), type.dtype);
  return select(x < convert(to, type.dtype), x, convert(from, type.dtype));
}

Value scaled_normal(const Call& call, const Type& type) {
  const Value z = standard_normal(call.graph(), type);
  const Value deviation = parameter(call, "std", z);
  if (!call["std"].known()) assert_all(deviation >= 0, "A standard deviation is negative");
  return parameter(call, "mean", z) + z * deviation;
}

Value normal(const Call& call) {
  std::vector<Operand> tensors;
  for (const char* name : {"mean", "std"}) {
    if (call[name].is_tensor()) tensors.push_back(call[name].operand());
  }
  const auto shape = [&] { return (call["mean"].as(f64) + call["std"].as(f64)).shape(); };
  const Type type = tensors.empty() ? drawn_type(call, call.default_float())
                                    : Type{tensors[0].value.dtype(), shape()};
  return convert(scaled_normal(call, type), type.dtype);
}

std::optional<double> scalar_known(Value value) {
  const auto* held = value.node().as<op::Constant>();
  return held != nullptr ? std::optional(read_element<double>(held->value)) : std::nullopt;
}

Value integers_between(Value low, Value high, const Type& type) {
  assert_all(low < high, "A random integer's range is empty");
  const std::optional<double> from = scalar_known(low);
  const std::optional<double> to = scalar_known(high);
  // Scaling is faster than a remainder, and with 21 bits to spare it is as even.
  if (from && to && std::max(std::abs(*from), std::abs(*to)) <= 0x1p31) {
    const Value offset = random_values(*low.graph, f64, type.shape) * (*to - *from);
    return convert(convert(offset, i64) + low, type.dtype);
  }
  // The width may exceed int64, so the remainder is unsigned.
  const Value bits = convert(random_values(*low.graph, i64, type.shape), u64);
  const Value width = select(low < high, high - low, scalar_like(low, 1));
  return convert(low + convert(apply(Fn::fmod, bits, convert(width, u64)), i64), type.dtype);
}

Value randint(const Call& call) {
  const Value low = call.has("low") ? call["low"].as(i64) : scalar(call.graph(), i64, 0);
  return integers_between(low, call["high"].as(i64), drawn_type(call, i64));
}

// `random_`, which without a limit covers the whole numbers that the dtype holds exactly.
Value random_integers(const Call& call) {
  const Type type = drawn_type(call, i64);
  const Value low = call.has("from") ? call["from"].as(i64) : scalar(call.graph(), i64, 0);
  if (call.has("to")) return integers_between(low, call["to"].as(i64), type);
  const int width =
      static_cast<int>(8 * element_size(type.dtype)) - (is_unsigned(type.dtype) ? 0 : 1);
  const int bits = is_floating(type.dtype) ? digits(type.dtype) : type.dtype == boolean ? 1 : width;
  const Size high = bits >= 63 ? Range::highest : int64_t{1} << bits;
  return integers_between(low, size_value(call.graph(), high), type);
}

Value bernoulli(const Call& call) {
  const Arg given = call.has("p") ? call["p"] : call["self"];
  const Value p = given.as(given.is_tensor() && given.tensor().dtype() == f64 ? f64 : f32);
  if (!given.known()) assert_all((p >= 0) & (p <= 1), "A probability is outside 0 to 1");
  return convert(random_values(call.graph(), p.dtype(), call.self().shape()) < p,
                 call.self().dtype());
}

Value multinomial(const Call& call) {
  const Value weights = widen(with_rank(call.self(), 2));
  const Size count = call["num_samples"].size();
  const Size classes = weights.size(1);
  assert_all((weights >= 0) & (weights < INFINITY), "A probability is negative, infinite or NaN");
  assert_all(reduce(weights, Reduction::max, {1}) > 0, "All the probabilities of a row are zero");
  Value picked;
  if (call["replacement"].flag()) {
    const Value sums = emit(op::Scan{Reduction::sum, 1}, {convert(weights, f64)});
    const Value u = random_values(call.graph(), f64, {weights.size(0), count});
    picked = emit(op::Search{}, {sums, (1 - u) * slice(sums, 1, classes - 1, 1)});
  } else {
    // The classes finish a race of exponential times in the order of draws without replacement.
    const Value speeds = weights / exponential(call.graph(), weights.node().type);
    picked = count == 1 ? reduce(speeds, Reduction::argmax, {1})
                        : emit(op::Argsort{1, true, count}, {speeds});
  }
  return call.self().rank() == 1 ? reshape(picked, {count}) : picked;
}

const Family family([](Table& table) {
  table.add("rand rand_like", drawn([](const Call& call, const Type& type) {
              return uniform_within(call.graph(), type);
            }));
  table.add("randn randn_like", drawn([](const Call& call, const Type& type) {
              return standard_normal(call.graph(), type);
            }));
  table.add("uniform", drawn(uniform_between));
  table.add("normal normal_functional", normal);
  table.add("log_normal", drawn([](const Call& call, const Type& type) {
              return apply(Fn::exp, scaled_normal(call, type));
            }));
  table.add("exponential", drawn([](const Call& call, const Type& type) {
              const Value x = exponential(call.graph(), type);
              return x / parameter(call, "lambd", x);
            }));
  table.add("cauchy", drawn([](const Call& call, const Type& type) {
              const Value x =
                  apply(Fn::tan, (uniform(call.graph(), type) - 0.5) * std::numbers::pi);
              return parameter(call, "median", x) + x * parameter(call, "sigma", x);
            }));
  table.add("geometric", drawn([](const Call& call, const Type& type) {
              const Value x = exponential(call.graph(), {f64, type.shape});
              return apply(Fn::ceil, x / -apply(Fn::log1p, -parameter(call, "p", x)));
            }));
  table.add("randint randint_like", randint);
  table.add("random", random_integers);
  table.add("bernoulli", bernoulli);
  table.add("multinomial", multinomial);
  table.add("randperm", [](const Call& call) {
    const Size count = call["n"].size();
    const Value keys = random_values(call.graph(), i64, {count});
    return convert(emit(op::Argsort{0, false, count}, {keys}), call.dtype_or(i64));
  });
});

}  // namespace
}  // namespace fusee::detail::aten
