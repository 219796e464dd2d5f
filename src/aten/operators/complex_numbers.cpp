// Operators that take complex numbers apart or put them together, and the functions whose complex
// form is a formula of its own.
#include <cmath>
#include <limits>
#include <numbers>

#include "aten/complex_parts.h"
#include "aten/pointwise.h"

namespace fusee::detail::aten {
namespace {

using enum Promotion;

Value conjugate(const Call& call) {
  return is_complex(call.self().dtype()) ? apply(Fn::conj, call.self()) : call.self();
}

Value angle(const Call& call) {
  const Value z = call.self();
  if (is_complex(z.dtype())) return apply(Fn::atan2, imaginary_part(z), real_part(z));
  return pointwise(call, 1, to_float, [](auto x) {
    const Value rest = select(x[0] >= 0, scalar_like(x[0], 0), x[0]);  // Negative, or NaN.
    return select(rest < 0, scalar_like(rest, std::numbers::pi), rest);
  });
}

Value direction(Value x) {
  if (x.dtype() == boolean) return x;
  if (is_floating(x.dtype())) {
    return select(x < 0, scalar_like(x, -1), convert(x > 0, x.dtype()));
  }
  if (!is_complex(x.dtype())) return convert(x > 0, x.dtype()) - convert(x < 0, x.dtype());
  return select(apply(Fn::equal, x, 0), scalar_like(x, 0), x / convert(magnitude(x), x.dtype()));
}

Value is_infinite(Value x) {
  if (is_complex(x.dtype())) return is_infinite(real_part(x)) | is_infinite(imaginary_part(x));
  if (!is_floating(x.dtype())) return apply(Fn::less, x, x);
  return apply(Fn::equal, apply(Fn::abs, x), std::numeric_limits<double>::infinity());
}

Value replace_non_finite(const Call& call) {
  const DType dtype = call.self().dtype();
  if (!is_floating(dtype) && !is_complex(dtype)) {
    call.ignore({"nan", "posinf", "neginf"});
    return call.self();
  }
  Value x = is_complex(dtype) ? as_pairs(call.self()) : call.self();
  const double largest = x.dtype() == f16    ? 65504
                         : x.dtype() == bf16 ? 0x1.fep127
                         : x.dtype() == f32  ? std::numeric_limits<float>::max()
                                             : std::numeric_limits<double>::max();
  const auto given = [&](std::string_view name, double otherwise) {
    return call.has(name) ? call[name].as(x.dtype()) : scalar_like(x, otherwise);
  };
  // A replacement may itself be infinite, so only the default ones can be made one after another.
  const Value original = x;
  const bool are_finite = !call.has("posinf") && !call.has("neginf");
  x = select(apply(Fn::equal, x, HUGE_VAL), given("posinf", largest), x);
  x = select(apply(Fn::equal, are_finite ? x : original, -HUGE_VAL), given("neginf", -largest), x);
  const Value tested = are_finite ? x : original;
  x = select(apply(Fn::equal, tested, tested), x, given("nan", 0));
  return is_complex(dtype) ? from_pairs(x) : x;
}

// Both keep their precision near 0.
Value complex_expm1(Value z) {
  const Value x = real_part(z);
  const Value y = imaginary_part(z);
  const Value half = apply(Fn::sin, y / 2);
  return from_parts(apply(Fn::expm1, x) * apply(Fn::cos, y) - 2 * half * half,
                    apply(Fn::exp, x) * apply(Fn::sin, y));
}

Value complex_log1p(Value z) {
  const Value x = real_part(z);
  const Value y = imaginary_part(z);
  const Value near = apply(Fn::log1p, x * (x + 2) + y * y) / 2;
  const Value far = apply(Fn::log, apply(Fn::hypot, x + 1, y));
  return from_parts(select(magnitude(z) < 0.5, near, far), apply(Fn::atan2, y, x + 1));
}

Value log_over(Value z, double divisor) {
  return from_pairs(as_pairs(apply(Fn::log, z)) / divisor);
}

void add_function(Table& table, Fn fn, Value (*of_complex)(Value)) {
  table.add(describe(fn).name, unary(to_float, [=](Value x) {
              return is_complex(x.dtype()) ? of_complex(x) : apply(fn, x);
            }));
}

const Family family([](Table& table) {
  table.add_view("view_as_real", [](const Call& call) { return as_pairs(call.self()); });
  table.add_view("view_as_complex", [](const Call& call) { return from_pairs(call.self()); });
  table.add_view("real", [](const Call& call) { return real_part(call.self()); });
  table.add_view("imag", [](const Call& call) { return imaginary_part(call.self()); });
  table.add_view("conj _conj", conjugate);
  table.add_view("_neg_view", [](const Call& call) { return -call.self(); });
  table.add("conj_physical _conj_physical", conjugate, Returns::maybe_view);
  table.add("complex",
            [](const Call& call) { return from_parts(call.self(), call.at(1).tensor()); });
  table.add("polar", [](const Call& call) {
    const Value turn = call["angle"].tensor();
    return from_parts(call.self() * apply(Fn::cos, turn), call.self() * apply(Fn::sin, turn));
  });

  table.add("abs absolute", [](const Call& call) { return magnitude(call.self()); });
  table.add("angle", angle);
  table.add("sign sgn", unary(usual, direction));
  table.add("nan_to_num", replace_non_finite);
  table.add("isinf", unary(to_bool, is_infinite));
  table.add("isfinite",
            unary(to_bool, [](Value x) { return apply(Fn::equal, x, x) & ~is_infinite(x); }));
  add_function(table, Fn::expm1, complex_expm1);
  add_function(table, Fn::log1p, complex_log1p);
  add_function(table, Fn::log2, [](Value z) { return log_over(z, std::numbers::ln2); });
  add_function(table, Fn::log10, [](Value z) { return log_over(z, std::numbers::ln10); });
  add_function(table, Fn::sigmoid, [](Value z) { return 1 / (1 + apply(Fn::exp, -z)); });
});

}  // namespace
}  // namespace fusee::detail::aten
