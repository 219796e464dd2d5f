#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <numbers>

#include "eval/special.h"

namespace fusee::detail::eval {
namespace {

using std::numbers::pi;
constexpr double epsilon = std::numeric_limits<double>::epsilon();

// Hankel's expansion in `inverse`, which is 1 / x times a power of i, up to its least term.
template <class T>
T hankel_series(double order, T inverse) {
  T term = 1;
  T sum = 1;
  for (int k = 1; std::abs(term) > epsilon && k * std::abs(inverse) < 2; ++k) {
    term *= inverse * ((4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k));
    sum += term;
  }
  return sum;
}

}  // namespace

double scaled_bessel_i(int order, double x) {
  const double size = std::abs(x);
  double value = 0;
  if (size < 20) {
    double term = order == 0 ? 1 : size / 2;
    for (int k = 1; term > value * epsilon; ++k) {
      value += term;
      term *= size * size / (4 * k * (k + order));
    }
    value *= std::exp(-size);
  } else {
    value = hankel_series(order, -1 / size) / std::sqrt(2 * pi * size);
  }
  return order == 0 ? value : std::copysign(value, x);
}

double scaled_bessel_k(double order, double x) {
  if (x == 0) return std::numeric_limits<double>::infinity();
  if (!(x > 0)) return std::numeric_limits<double>::quiet_NaN();
  if (x >= 20) return hankel_series(order, 1 / x) * std::sqrt(pi / (2 * x));
  // The integral of exp(x - x cosh t) cosh(order t), on which the trapezoid rule is all but exact.
  const double step = std::min(0.2, 0.6 / std::sqrt(x));
  double sum = 0.5;
  for (int k = 1;; ++k) {
    const double half = std::sinh(k * step / 2);
    const double term = std::exp(-2 * x * half * half) * std::cosh(order * k * step);
    if (!(term > sum * epsilon)) return sum * step;
    sum += term;
  }
}

double airy_ai(double x) {
  if (!std::isfinite(x)) return std::numeric_limits<double>::quiet_NaN();
  const double root = std::sqrt(std::abs(x));
  const double z = 2 * std::abs(x) * root / 3;
  if (x > 2) return root / (pi * std::numbers::sqrt3) * scaled_bessel_k(1.0 / 3, z) * std::exp(-z);
  if (x < -7) {
    const auto series = hankel_series(1.0 / 3, std::complex<double>(0, 1 / z));
    return (series * std::polar(1.0, z - pi / 4)).real() / std::sqrt(pi * root);
  }
  // The two power series that solve y'' = x y, from Ai(0) and Ai'(0).
  double even = 0.3550280538878172;
  double odd = -0.2588194037928068 * x;
  double sum = 0;
  for (int k = 3; std::abs(even) + std::abs(odd) > epsilon / 64; k += 3) {
    sum += even + odd;
    even *= x * x * x / (k * (k - 1));
    odd *= x * x * x / (k * (k + 1));
  }
  return sum;
}

}  // namespace fusee::detail::eval
