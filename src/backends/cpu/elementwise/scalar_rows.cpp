#include "backends/cpu/elementwise/scalar_rows.h"

#include <cmath>
#include <numbers>
#include <type_traits>

#include "backends/cpu/elementwise/tabulated.h"
#include "eval/arithmetic.h"
#include "eval/special.h"

namespace fusee::detail::cpu {
namespace {

template <class T, class F, bool divides>
bool map_rows(const RowArguments& args) {
  for (int64_t row = 0; row < args.rows; ++row) {
    T* out = static_cast<T*>(args.out) + row * args.out_step;
    const T* a = static_cast<const T*>(args.in[0]) + row * args.in_step[0];
    if constexpr (std::is_invocable_v<F, T>) {
      for (int64_t i = 0; i < args.columns; ++i) out[i] = F{}(a[i]);
    } else {
      const T* b = static_cast<const T*>(args.in[1]) + row * args.in_step[1];
      for (int64_t i = 0; i < args.columns; ++i) {
        if (divides && b[i] == 0) return false;
        out[i] = F{}(a[i], b[i]);
      }
    }
  }
  return true;
}

template <class T, class F>
RowFunction rows(F) {
  return {.kernel = map_rows<T, F, false>, .cycles = 20};
}

// With one divisor for a row. Numbers of 32 bits that are not negative, as positions are, are
// divided exactly by a multiplication with the divisor's reciprocal, rounded up.
template <class T, class F, bool remainder>
bool divide_rows(const RowArguments& args) {
  for (int64_t row = 0; row < args.rows; ++row) {
    T* out = static_cast<T*>(args.out) + row * args.out_step;
    const T* a = static_cast<const T*>(args.in[0]) + row * args.in_step[0];
    const T b = static_cast<const T*>(args.in[1])[row * args.in_step[1]];
    if (b == 0) return false;
    const uint64_t limit = b > 1 && static_cast<uint64_t>(b) <= UINT32_MAX ? uint64_t{1} << 32 : 0;
    const uint64_t reciprocal = UINT64_MAX / static_cast<uint64_t>(b) + 1;
    for (int64_t i = 0, columns = args.columns; i < columns; ++i) {
      const auto wide = static_cast<uint64_t>(a[i]);
      const auto quotient =
          static_cast<uint64_t>(static_cast<__uint128_t>(wide) * reciprocal >> 64);
      out[i] =
          wide < limit ? static_cast<T>(remainder ? wide - quotient * b : quotient) : F{}(a[i], b);
    }
  }
  return true;
}

template <class T, bool remainder, class F>
RowFunction division(F) {
  return {.kernel = map_rows<T, F, true>,
          .repeating = {nullptr, divide_rows<T, F, remainder>},
          .cycles = 20};
}

template <class T>
RowFunction integer_function(Fn fn) {
  // clang-format off
  switch (fn) {
    case Fn::div: return division<T, false>([](T a, T b) { return eval::quotient(a, b); });
    case Fn::floor_div: return division<T, false>([](T a, T b) { return eval::floored_quotient(a, b); });
    case Fn::fmod: return division<T, true>([](T a, T b) { return eval::truncated_remainder(a, b); });
    case Fn::floor_mod: return division<T, true>([](T a, T b) { return eval::floored_remainder(a, b); });
    case Fn::gcd: return rows<T>([](T a, T b) { return eval::common_divisor<int64_t>(a, b); });
    case Fn::pow: return rows<T>([](T a, T b) { return eval::power(a, b); });
    default: return {};
  }
  // clang-format on
}

// A function of one operand, given its definition on doubles.
template <class T, class F>
RowFunction special_unary(F function) {
  if constexpr (std::is_same_v<T, double>) {
    return rows<T>(function);
  } else {
    // Never freed, since other threads may be in calls while the process exits.
    static const Tabulated* const table = new Tabulated(function);
    return rows<T>([](float a) { return (*table)(a); });
  }
}

// A kernel is a plain function, so each special function needs one that names it.
template <class T, Fn candidate = Fn::logb>
RowFunction special_rows(Fn fn) {
  if constexpr (!is_special(candidate)) {
    return {};
  } else if (fn != candidate) {
    return special_rows<T, Fn{static_cast<uint8_t>(candidate) + 1}>(fn);
  } else if constexpr (candidate < Fn::hypot) {
    return special_unary<T>([](double a) { return eval::special_function(candidate, a, a); });
  } else {
    return rows<T>([](T a, T b) { return eval::special_function(candidate, a, b); });
  }
}

// What float32 has no vector kernel for.
template <class T>
RowFunction rare_function(Fn fn) {
  // clang-format off
  switch (fn) {
    case Fn::erfc: return special_unary<T>([](double a) { return std::erfc(a); });
    case Fn::atan2: return rows<T>([](T a, T b) { return std::atan2(a, b); });
    case Fn::floor_div: return rows<T>([](T a, T b) { return eval::floored_quotient(a, b); });
    case Fn::fmod: return rows<T>([](T a, T b) { return eval::truncated_remainder(a, b); });
    case Fn::floor_mod: return rows<T>([](T a, T b) { return eval::floored_remainder(a, b); });
    case Fn::conj: return rows<T>([](T a) { return a; });
    default: return special_rows<T>(fn);
  }
  // clang-format on
}

double gelu(double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }

double gelu_tanh(double x) {
  constexpr double kFactor = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + std::tanh(kFactor * (x + 0.044715 * x * x * x)));
}

RowFunction double_function(Fn fn) {
  using T = double;
  // clang-format off
  switch (fn) {
    case Fn::expm1: return rows<T>([](T a) { return std::expm1(a); });
    case Fn::log: return rows<T>([](T a) { return std::log(a); });
    case Fn::log1p: return rows<T>([](T a) { return std::log1p(a); });
    case Fn::log2: return rows<T>([](T a) { return std::log2(a); });
    case Fn::log10: return rows<T>([](T a) { return std::log10(a); });
    case Fn::sin: return rows<T>([](T a) { return std::sin(a); });
    case Fn::cos: return rows<T>([](T a) { return std::cos(a); });
    case Fn::tan: return rows<T>([](T a) { return std::tan(a); });
    case Fn::asin: return rows<T>([](T a) { return std::asin(a); });
    case Fn::acos: return rows<T>([](T a) { return std::acos(a); });
    case Fn::sinh: return rows<T>([](T a) { return std::sinh(a); });
    case Fn::cosh: return rows<T>([](T a) { return std::cosh(a); });
    case Fn::asinh: return rows<T>([](T a) { return std::asinh(a); });
    case Fn::acosh: return rows<T>([](T a) { return std::acosh(a); });
    case Fn::atanh: return rows<T>([](T a) { return std::atanh(a); });
    case Fn::atan: return rows<T>([](T a) { return std::atan(a); });
    case Fn::erf: return rows<T>([](T a) { return std::erf(a); });
    case Fn::gelu: return rows<T>([](T a) { return gelu(a); });
    case Fn::gelu_tanh: return rows<T>([](T a) { return gelu_tanh(a); });
    case Fn::pow: return rows<T>([](T a, T b) { return b == 2 ? a * a : std::pow(a, b); });
    default: return rare_function<T>(fn);
  }
  // clang-format on
}

}  // namespace

float floored_quotient(float a, float b) { return eval::floored_quotient(a, b); }
float floored_remainder(float a, float b) { return eval::floored_remainder(a, b); }

RowFunction scalar_function(Fn fn, DType dtype) {
  if (dtype == i32) return integer_function<int32_t>(fn);
  if (dtype == i64) return integer_function<int64_t>(fn);
  if (dtype == f32) return rare_function<float>(fn);
  if (dtype == f64) return double_function(fn);
  return {};
}

}  // namespace fusee::detail::cpu
