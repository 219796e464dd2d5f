#include <cmath>
#include <limits>
#include <numbers>

#include "eval/special.h"

namespace fusee::detail::eval {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double epsilon = std::numeric_limits<double>::epsilon();

// B2, B4 and so on. From `asymptotic` up, a series in them has converged before they run out.
constexpr double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
constexpr double asymptotic = 12;

// By the Euler-Maclaurin formula, for q > 0.
double zeta_of_positive(double s, double q) {
  double sum = 0;
  while (q < asymptotic + s) {
    const double term = std::pow(q, -s);
    sum += term;
    if (term * (1 + q / (s - 1)) <= sum * epsilon) return sum;
    q += 1;
  }
  const double power = std::pow(q, -s);
  sum += std::pow(q, 1 - s) / (s - 1) + power / 2;
  double factor = power * s / (2 * q);
  double k = 2;
  for (const double number : bernoulli) {
    sum += number * factor;
    factor *= (s + k - 1) * (s + k) / ((k + 1) * (k + 2) * q * q);
    k += 2;
  }
  return sum;
}

// The lower and the upper function, each over x^a exp(-x) / gamma(a).
double lower_series(double a, double x) {
  double term = 1 / a;
  double sum = term;
  for (int k = 1; term > sum * epsilon; ++k) sum += term *= x / (a + k);
  return sum;
}

double upper_fraction(double a, double x) {
  double denominator = x + 1 - a;
  double d = 1 / denominator;
  double c = infinity;
  double value = d;
  for (int k = 1; k < 100000; ++k) {
    const double numerator = k * (a - k);
    denominator += 2;
    d = 1 / (denominator + numerator * d);
    c = denominator + numerator / c;
    value *= c * d;
    if (!(std::abs(c * d - 1) > epsilon)) break;
  }
  return value;
}

}  // namespace

double log_gamma(double x) {
  int sign = 0;  // `std::lgamma` writes it to a global, which threads would race for.
  return ::lgamma_r(x, &sign);
}

double digamma(double x) {
  using std::numbers::pi;
  if (x == 0) return std::copysign(infinity, -x);
  if (x < 0 && x == std::trunc(x)) return not_a_number;
  double sum = 0;
  if (x < 0) {
    sum = -pi / std::tan(pi * (x - std::round(x)));
    x = 1 - x;
  }
  while (x < asymptotic) sum -= 1 / x++;
  const double step = 1 / (x * x);
  double power = 1;
  double k = 0;
  for (const double number : bernoulli) sum -= number * (power *= step) / (k += 2);
  return sum + std::log(x) - 0.5 / x;
}

double hurwitz_zeta(double s, double q) {
  if (s == 1) return infinity;
  if (s < 1) return not_a_number;
  if (q <= 0 && q == std::floor(q)) return infinity;
  if (!std::isfinite(s) || std::isnan(q)) return not_a_number;
  if (q > 0) return zeta_of_positive(s, q);
  if (s != std::floor(s)) return not_a_number;
  // The terms with a negative base, mirrored.
  const double fraction = q - std::floor(q);
  const double mirrored = zeta_of_positive(s, std::ceil(q) - q) - zeta_of_positive(s, 1 - q);
  return zeta_of_positive(s, fraction) + (std::fmod(s, 2) == 0 ? mirrored : -mirrored);
}

double incomplete_gamma(double a, double x, bool upper) {
  const auto from_lower = [upper](double lower) { return upper ? 1 - lower : lower; };
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == infinity))) return not_a_number;
  if (a == 0 || x == infinity) return from_lower(1);
  if (x == 0 || a == infinity) return from_lower(0);
  if (a > 1e6) {
    // Both expansions grow long here, while the cube root is normal to within 1e-8.
    const double z = (std::cbrt(x / a) - 1 + 1 / (9 * a)) * std::sqrt(4.5 * a);
    return std::erfc(upper ? z : -z) / 2;
  }
  const double scale = std::exp(a * std::log(x) - x - log_gamma(a));
  if (x < a + 1) return from_lower(scale * lower_series(a, x));
  const double tail = scale * upper_fraction(a, x);
  return upper ? tail : 1 - tail;
}

}  // namespace fusee::detail::eval
