#include "aten/pointwise.h"
#include "ir/composites.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

using enum Promotion;

template <class Low, class High>
Value between(Value x, Low low, High high) {
  return apply(Fn::min, apply(Fn::max, x, low), high);
}

// An activation whose formula reads further arguments.
Table::Lowering with_arguments(Value (*formula)(const Call&, Value)) {
  return [formula](const Call& call) {
    return pointwise(call, 1, usual, [&](auto x) { return formula(call, x[0]); });
  };
}

Value softplus(Value x) { return apply(Fn::log1p, apply(Fn::exp, x)); }

Value softmax_input(const Call& call) {
  const Value x = call.self();
  const bool widened = call.has("half_to_float") && call["half_to_float"].flag();
  return with_rank(convert(x, call.dtype_or(widened ? f32 : x.dtype())), 1);
}

Value dropout(const Call& call) {
  const bool training = call.at(2).is_none() || call.at(2).flag();
  if (call["p"].real() != 0 && training) {
    unsupported("dropout in training mode; call .eval() on the module");
  }
  return call.self();
}

const Family family([](Table& table) {
  table.add("relu", unary(usual, [](Value x) { return apply(Fn::max, x, 0); }));
  table.add("relu6", unary(usual, [](Value x) { return between(x, 0, 6); }));
  table.add("silu", unary(usual, Fn::silu));
  table.add("hardsigmoid", unary(usual, [](Value x) { return between(x + 3, 0, 6) / 6; }));
  table.add("hardswish", unary(usual, [](Value x) { return x * between(x + 3, 0, 6) / 6; }));
  table.add("mish", unary(usual, [](Value x) { return x * apply(Fn::tanh, softplus(x)); }));
  table.add("log_sigmoid", unary(usual, [](Value x) {
              return apply(Fn::min, x, 0) - softplus(-apply(Fn::abs, x));
            }));
  table.add("gelu", with_arguments([](const Call& call, Value x) {
              return apply(call["approximate"].text() == "tanh" ? Fn::gelu_tanh : Fn::gelu, x);
            }));
  table.add("hardtanh", with_arguments([](const Call& call, Value x) {
              return between(x, call["min_val"].as(x.dtype()), call["max_val"].as(x.dtype()));
            }));
  table.add("leaky_relu", with_arguments([](const Call& call, Value x) {
              return select(x > 0, x, scaled_by(call, "negative_slope", x));
            }));
  table.add("elu", with_arguments([](const Call& call, Value x) {
              const Value negative = apply(Fn::expm1, scaled_by(call, "input_scale", x));
              return scaled_by(call, "scale", select(x > 0, x, scaled_by(call, "alpha", negative)));
            }));
  table.add("softplus", with_arguments([](const Call& call, Value x) {
              const Value beta = call["beta"].as(x.dtype());
              return select(x * beta > call["threshold"].as(x.dtype()), x,
                            softplus(x * beta) / beta);
            }));
  table.add("softshrink", with_arguments([](const Call& call, Value x) {
              const Value width = call["lambd"].as(x.dtype());
              const std::optional<double> known = call["lambd"].known();
              if (!(known >= 0)) assert_all(width >= 0, "the lambda of softshrink is negative");
              return x - between(x, -width, width);
            }));
  table.add("threshold", with_arguments([](const Call& call, Value x) {
              return select(x <= call["threshold"].as(x.dtype()), call["value"].as(x.dtype()), x);
            }));

  table.add("prelu", [](const Call& call) {
    const Value x = call.self(), weight = call["weight"].tensor();
    Shape shape(std::max(x.rank() - 1, 0), 1);
    if (!shape.empty()) shape[0] = weight.numel();
    return select(x > 0, x, x * reshape(weight, shape));
  });
  table.add("glu", [](const Call& call) {
    const Value x = widen(call.self());
    const int axis = call["dim"].axis(x.rank());
    const Size half = floor_div(x.size(axis), 2);
    call.graph().require(equal(half * 2, x.size(axis)), "glu halves an even size");
    return convert(slice(x, axis, 0, half) * apply(Fn::sigmoid, slice(x, axis, half, half)),
                   call.self().dtype());
  });

  table.add("softmax _softmax", [](const Call& call) {
    const Value x = softmax_input(call);
    return reshape(emit(op::Softmax{call["dim"].axis(x.rank())}, {x}), call.self().shape());
  });
  table.add("log_softmax _log_softmax", [](const Call& call) {
    const Value x = softmax_input(call);
    const int axis = call["dim"].axis(x.rank());
    const Value shifted = widen(x) - peak(widen(x), {axis});
    const Value total = reduce(apply(Fn::exp, shifted), Reduction::sum, {axis});
    return reshape(convert(shifted - apply(Fn::log, total), x.dtype()), call.self().shape());
  });

  // Outside training, dropout returns the very tensor that it was given.
  table.add_view("dropout feature_dropout alpha_dropout feature_alpha_dropout", dropout);
});

}  // namespace
}  // namespace fusee::detail::aten
