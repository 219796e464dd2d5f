#pragma once

// PyTorch's arithmetic on single values, for the types of conversion.h. Integers wrap.

#include <cmath>
#include <concepts>
#include <limits>
#include <numeric>

#include "eval/conversion.h"

namespace fusee::detail::eval {

template <class T>
concept Ordered = std::is_arithmetic_v<T>;

// The type in which `T`'s overflow is defined.
template <class T>
using Wrapping = std::conditional_t<std::integral<T>, uint64_t, T>;

template <class T>
T plus(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) + Wrapping<T>(b));
}

template <class T>
T minus(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) - Wrapping<T>(b));
}

template <class T>
T negated(T a) {
  return static_cast<T>(-Wrapping<T>(a));
}

template <class T>
T times(T a, T b) {
  if constexpr (Ordered<T>) {
    return static_cast<T>(Wrapping<T>(a) * Wrapping<T>(b));
  } else {
    // The standard product recovers infinities from NaN, which PyTorch's does not.
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  }
}

template <Ordered T>
bool is_nan(T a) {
  return std::floating_point<T> && std::isnan(a);
}

template <Ordered T>
T maximum(T a, T b) {
  return a < b || is_nan(b) ? b : a;
}

template <Ordered T>
T minimum(T a, T b) {
  return b < a || is_nan(b) ? b : a;
}

// ---- Division. An integer divisor is not zero. One of -1 is set apart because dividing the
// lowest integer by it traps.

template <class T>
T quotient(T a, T b) {
  if constexpr (std::signed_integral<T>) {
    if (b == -1) return negated(a);
  }
  return a / b;
}

// Scales by the divisor's larger part, and like `times` recovers nothing from NaN.
template <>
inline Complex quotient(Complex a, Complex b) {
  if (b == 0.0) return {a.real() / 0.0, a.imag() / 0.0};
  if (std::abs(b.real()) < std::abs(b.imag())) {
    a = {a.imag(), -a.real()};
    b = {b.imag(), -b.real()};
  }
  const double ratio = b.imag() / b.real();
  return Complex(a.real() + a.imag() * ratio, a.imag() - a.real() * ratio) /
         (b.real() + b.imag() * ratio);
}

template <Ordered T>
T truncated_remainder(T a, T b) {
  if constexpr (std::floating_point<T>) {
    return std::fmod(a, b);
  } else {
    return std::signed_integral<T> && b == T(-1) ? 0 : a % b;
  }
}

// Whether rounding the quotient down differs from rounding it toward zero.
template <Ordered T>
bool rounds_away(T remainder, T divisor) {
  if constexpr (std::is_signed_v<T>) {
    return remainder != 0 && (remainder < 0) != (divisor < 0);
  } else {
    return false;
  }
}

template <Ordered T>
T floored_remainder(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  return rounds_away(remainder, b) ? remainder + b : remainder;
}

template <Ordered T>
T floored_quotient(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  const T correction = rounds_away(remainder, b) ? 1 : 0;
  if constexpr (std::integral<T>) {
    return quotient(a, b) - correction;
  } else {
    if (b == 0) return a / b;
    // Flooring a / b would be wrong where the division rounds up to an integer, as 1 / 0.1 does.
    const T nearly_whole = (a - remainder) / b - correction;
    if (nearly_whole == 0) return std::copysign(T(0), a / b);
    const T below = std::floor(nearly_whole);
    return nearly_whole - below > T(0.5) ? below + 1 : below;
  }
}

template <std::integral T>
T common_divisor(T a, T b) {
  const auto magnitude = [](T x) { return static_cast<uint64_t>(x > 0 ? x : negated(x)); };
  return static_cast<T>(std::gcd(magnitude(a), magnitude(b)));
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::integral<T>) {
    if constexpr (std::is_signed_v<T>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
    }
    T result = 1;
    for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1) {
      if (bits & 1) result = times(result, base);
      base = times(base, base);
    }
    return result;
  } else if constexpr (Ordered<T>) {
    return std::pow(base, exponent);
  } else {
    return exponent == T(0) ? T(1) : std::exp(times(exponent, std::log(base)));
  }
}

// ---- Shifts. A narrower integer needs no limit of its own: it was widened with its sign.

template <std::integral T>
T shifted_left(T a, T count) {
  return static_cast<uint64_t>(count) < 64 ? static_cast<T>(static_cast<uint64_t>(a) << count) : 0;
}

template <std::integral T>
T shifted_right(T a, T count) {
  return static_cast<uint64_t>(count) < 64 ? a >> count : (a >> 63) >> 1;
}

}  // namespace fusee::detail::eval
