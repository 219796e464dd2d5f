// Special functions, and those that work on the bits of a float.
#include <array>
#include <cmath>

#include "aten/pointwise.h"

namespace fusee::detail::aten {
namespace {

using enum Promotion;

Value bits_of(Value x) {
  const int64_t width = element_size(x.dtype());
  return emit(op::Bitcast{width == 2 ? i16 : (width == 4 ? i32 : i64)}, {x});
}

Value sign_bit(Value x) { return (is_floating(x.dtype()) ? bits_of(x) : x) < 0; }

Value is_nan(Value x) { return apply(Fn::not_equal, x, x); }

// In the dtype itself, since the neighbours of a half are not those of its float32.
Value next_after(const Call& call) {
  const DType dtype = result_type(std::array{call.at(0).operand(), call.at(1).operand()});
  const Value x = call.at(0).as(dtype);
  const Value target = call.at(1).as(dtype);
  const Value zero = apply(Fn::equal, x, 0);
  const Value outward = zero | apply(Fn::equal, x < target, x > 0);
  const Value start =
      bits_of(select(zero, select(target < 0, scalar_like(x, -0.0), scalar_like(x, 0)), x));
  const Value moved = emit(op::Bitcast{dtype}, {select(outward, start + 1, start - 1)});
  return select(is_nan(x) | is_nan(target), x + target,
                select(apply(Fn::equal, x, target), target, moved));
}

// x * 2^n, in two steps because 2^n alone may not be representable.
Value times_power_of_two(Value x, Value n) {
  const Value half = apply(Fn::trunc, n / 2);
  return x * apply(Fn::pow, 2.0, half) * apply(Fn::pow, 2.0, n - half);
}

Results mantissa_and_exponent(const Call& call) {
  const Value x = widen(call.self());
  const Value power = apply(Fn::logb, x) + 1;
  const Value exponent = select(apply(Fn::abs, power) < 1e4, power, scalar_like(x, 0));
  return {convert(times_power_of_two(x, -exponent), call.self().dtype()), convert(exponent, i32)};
}

Value polygamma(const Call& call) {
  const auto n = static_cast<double>(call["n"].integer());
  const Value x = call["self"].tensor();
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : call.default_float();
  const Value wide = convert(x, f64);
  if (n == 0) return convert(apply(Fn::digamma, wide), dtype);
  return convert(apply(Fn::zeta, n + 1, wide) * (std::pow(-1, n + 1) * std::tgamma(n + 1)), dtype);
}

Table::Lowering ignoring_nan(Fn fn) {
  return binary(usual, [fn](Value a, Value b) {
    return select(is_nan(a), b, select(is_nan(b), a, apply(fn, a, b)));
  });
}

// `scaled` times the exponential that it lacks.
Table::Lowering unscaled(Fn scaled, double sign) {
  return unary(to_float, [=](Value x) {
    const Value wide = convert(x, f64);
    return convert(apply(scaled, x), f64) * apply(Fn::exp, apply(Fn::abs, wide) * sign);
  });
}

void add_float_bits(Table& table) {
  table.add("signbit", unary(to_bool, sign_bit));
  table.add("copysign", binary(to_float, [](Value a, Value b) {
              return select(sign_bit(b), -apply(Fn::abs, a), apply(Fn::abs, a));
            }));
  table.add("nextafter", next_after);
  table.add("frexp", mantissa_and_exponent);
  table.add("fmax", ignoring_nan(Fn::max));
  table.add("fmin", ignoring_nan(Fn::min));
}

void add_special(Table& table) {
  for (Fn fn : {Fn::lgamma, Fn::digamma, Fn::erfinv}) {
    table.add(describe(fn).name, unary(to_float, fn));
  }
  for (Fn fn : {Fn::erfcx, Fn::ndtri, Fn::bessel_j0, Fn::bessel_j1, Fn::bessel_y0, Fn::bessel_y1,
                Fn::airy_ai}) {
    table.add(cat("special_", describe(fn).name), unary(to_float, fn));
  }
  for (Fn fn : {Fn::hypot, Fn::igamma, Fn::igammac}) {
    table.add(describe(fn).name, binary(to_float, fn));
  }
  table.add("special_zeta", binary(to_float, Fn::zeta));
  table.add("polygamma", polygamma);
  table.add("gcd", binary(usual, Fn::gcd));
  table.add("exp2", unary(to_float, [](Value x) { return apply(Fn::pow, 2.0, x); }));
  table.add("special_i0e", unary(to_float, Fn::bessel_i0e));
  table.add("special_i1e", unary(to_float, Fn::bessel_i1e));
  table.add("i0 special_modified_bessel_i0", unscaled(Fn::bessel_i0e, 1));
  table.add("special_i1 special_modified_bessel_i1", unscaled(Fn::bessel_i1e, 1));
  table.add("special_scaled_modified_bessel_k0", unary(to_float, Fn::bessel_k0e));
  table.add("special_scaled_modified_bessel_k1", unary(to_float, Fn::bessel_k1e));
  table.add("special_modified_bessel_k0", unscaled(Fn::bessel_k0e, -1));
  table.add("special_modified_bessel_k1", unscaled(Fn::bessel_k1e, -1));
  table.add("special_spherical_bessel_j0", unary(to_float, [](Value x) {
              const Value size = apply(Fn::abs, x);
              return select(apply(Fn::equal, size, 0) | apply(Fn::equal, size, HUGE_VAL),
                            convert(size < 1, x.dtype()), apply(Fn::sin, x) / x);
            }));
}

void add_polynomials(Table& table) {
  for (Fn fn : {Fn::chebyshev_t, Fn::chebyshev_u, Fn::chebyshev_v, Fn::chebyshev_w}) {
    const std::string name = cat("chebyshev_polynomial_", describe(fn).name.back());
    table.add("special_" + name, binary(to_float, fn));
    table.add("special_shifted_" + name,
              binary(to_float, [fn](Value x, Value n) { return apply(fn, x + x - 1, n); }));
  }
  table.add("special_hermite_polynomial_h", binary(to_float, Fn::hermite_h));
  table.add("special_hermite_polynomial_he", binary(to_float, Fn::hermite_he));
  table.add("special_laguerre_polynomial_l", binary(to_float, Fn::laguerre));
  table.add("special_legendre_polynomial_p", binary(to_float, Fn::legendre));
}

const Family float_bits(add_float_bits);
const Family special(add_special);
const Family polynomials(add_polynomials);

}  // namespace
}  // namespace fusee::detail::aten
