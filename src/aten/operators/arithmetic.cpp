#include <array>
#include <cmath>

#include "aten/pointwise.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

using enum Promotion;

Value divide(const Call& call) {
  if (!call.has("rounding_mode")) {
    return pointwise(call, 2, to_float, [](auto x) { return x[0] / x[1]; });
  }
  const std::string& mode = call["rounding_mode"].text();
  return pointwise(call, 2, usual, [&](auto x) {
    if (mode == "floor") return apply(Fn::floor_div, x[0], x[1]);
    const Value quotient = x[0] / x[1];
    // PyTorch rounds the quotient to a half type before it truncates.
    const DType dtype = result_type(std::array{call.at(0).operand(), call.at(1).operand()});
    return is_floating(quotient.dtype()) ? apply(Fn::trunc, widen(convert(quotient, dtype)))
                                         : quotient;
  });
}

// PyTorch treats these exponents specially, and so gives what the plain formulas do at -0 and -inf.
Value power(const Call& call) {
  return pointwise(call, 2, usual, [&](auto operands) {
    const Value x = operands[0];
    const std::optional<double> exponent = call.at(1).known();
    if (exponent == 0) return broadcast(scalar_like(x, 1), x.shape());
    if (exponent == 1) return x;
    if (exponent == 2) return x * x;
    if (exponent == 3) return x * x * x;
    if (x.dtype() == inexact(x.dtype())) {
      if (exponent == 0.5) return apply(Fn::sqrt, x);
      if (exponent == -0.5) return 1 / apply(Fn::sqrt, x);
      if (exponent == -1) return 1 / x;
      if (exponent == -2) return 1 / (x * x);
    }
    if (is_integer(x.dtype()) && !call.at(1).is_tensor() && !exponent) {
      const Value power = call.at(1).tensor();
      const auto* size = power.node().as<op::SizeValue>();
      if (size != nullptr) {
        call.graph().require(less_equal(0, size->value), "an integer's power is not negative");
      } else {
        assert_all(call.at(1).as(i64) >= 0, "An integer is raised to a negative integer power");
      }
    }
    return apply(Fn::pow, x, operands[1]);
  });
}

Value clamp(const Call& call) {
  std::vector<Operand> operands = {call.at(0).operand()};
  std::vector<Fn> limits;
  for (const auto& [name, fn] : {std::pair{"min", Fn::max}, std::pair{"max", Fn::min}}) {
    if (!call.has(name)) continue;
    operands.push_back(call[name].operand());
    limits.push_back(fn);
  }
  const DType dtype = result_type(operands);
  Value x = convert(operands[0].value, dtype);
  for (size_t i = 0; i < limits.size(); ++i) {
    x = apply(limits[i], x, convert(operands[i + 1].value, dtype));
  }
  return x;
}

Value round_to_decimals(const Call& call) {
  const int64_t decimals = call.has("decimals") ? call["decimals"].integer() : 0;
  return pointwise(call, 1, usual, [&](auto operands) {
    const Value x = operands[0];
    if (decimals == 0) return is_floating(x.dtype()) ? apply(Fn::round, x) : x;
    const double factor = std::pow(10.0, std::abs(static_cast<double>(decimals)));
    return decimals > 0 ? apply(Fn::round, x * factor) / factor
                        : apply(Fn::round, x / factor) * factor;
  });
}

Table::Lowering rounding(Fn fn) {
  return unary(usual, [fn](Value x) { return is_floating(x.dtype()) ? apply(fn, x) : x; });
}

const Family family([](Table& table) {
  table.add("add", [](const Call& call) {
    return pointwise(call, 2, usual, [&](auto x) { return x[0] + scaled_by(call, "alpha", x[1]); });
  });
  table.add("sub subtract", [](const Call& call) {
    return pointwise(call, 2, usual, [&](auto x) { return x[0] - scaled_by(call, "alpha", x[1]); });
  });
  table.add("rsub", [](const Call& call) {
    return pointwise(call, 2, usual, [&](auto x) { return x[1] - scaled_by(call, "alpha", x[0]); });
  });
  table.add("addcmul", [](const Call& call) {
    return pointwise(call, 3, usual,
                     [&](auto x) { return x[0] + scaled_by(call, "value", x[1]) * x[2]; });
  });
  table.add("addcdiv", [](const Call& call) {
    return pointwise(call, 3, to_float,
                     [&](auto x) { return x[0] + scaled_by(call, "value", x[1]) / x[2]; });
  });
  table.add("mul multiply", binary(usual, Fn::mul));
  table.add("div divide true_divide", divide);
  table.add("floor_divide", binary(usual, Fn::floor_div));
  table.add("remainder", binary(usual, Fn::floor_mod));
  table.add("fmod", binary(usual, Fn::fmod));
  table.add("pow", power);
  table.add("atan2 arctan2", binary(to_float, Fn::atan2));
  table.add("maximum max.other", binary(usual, Fn::max));
  table.add("minimum min.other", binary(usual, Fn::min));
  table.add("clamp clip clamp_min clamp_max", clamp);

  table.add("neg negative", unary(usual, Fn::neg));
  table.add("square", unary(usual, [](Value x) { return x * x; }));
  table.add("reciprocal", unary(to_float, [](Value x) { return 1 / x; }));
  table.add("rsqrt", unary(to_float, [](Value x) { return 1 / apply(Fn::sqrt, x); }));
  table.add("floor", rounding(Fn::floor));
  table.add("ceil", rounding(Fn::ceil));
  table.add("trunc fix", rounding(Fn::trunc));
  table.add("round", round_to_decimals);
  for (Fn fn : {Fn::sqrt, Fn::exp, Fn::log, Fn::sin, Fn::cos, Fn::tan, Fn::asin, Fn::acos, Fn::atan,
                Fn::sinh, Fn::cosh, Fn::tanh, Fn::asinh, Fn::acosh, Fn::atanh, Fn::erf, Fn::erfc}) {
    table.add(describe(fn).name, unary(to_float, fn));
  }
});

}  // namespace
}  // namespace fusee::detail::aten
