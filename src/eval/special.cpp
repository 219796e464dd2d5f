#include "eval/special.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace fusee::detail::eval {
namespace {

using std::numbers::inv_sqrtpi;
constexpr double infinity = std::numeric_limits<double>::infinity();

// exp(x^2) erfc(x)
double erfcx(double x) {
  if (x < -27) return infinity;
  if (x < 25) return std::exp(x * x) * std::erfc(x) * (1 + std::fma(x, x, -(x * x)));
  double term = 1;
  double sum = 1;
  for (int k = 1; k < 16; k += 2) sum += term *= -k / (2 * x * x);
  return sum * inv_sqrtpi / x;
}

// The x >= 0 whose erf is `y` and whose erfc is `rest`, of which the smaller has to be exact.
double invert_erf(double y, double rest) {
  if (!(rest > 0)) return rest == 0 ? infinity : std::numeric_limits<double>::quiet_NaN();
  const bool central = y < 0.5;
  const double log_rest = central ? 0 : std::log(rest);
  // Newton's method, in the tail on the logarithm of erfc, which is nearly a parabola.
  double x = central ? y * (1 + 0.3 * y * y) / (2 * inv_sqrtpi) : std::sqrt(-log_rest) - 0.35;
  for (int round = 0; round < 10; ++round) {
    const double scaled = central ? std::exp(x * x) : erfcx(x);
    const double miss = central ? y - std::erf(x) : std::log(scaled) - x * x - log_rest;
    const double step = miss * scaled / (2 * inv_sqrtpi);
    x += step;
    if (std::abs(step) <= 1e-8 * x) break;
  }
  return x;
}

double ndtri(double p) {
  const double x = invert_erf(std::abs(2 * p - 1), 2 * (p < 0.5 ? p : 1 - p));
  return std::copysign(x * std::numbers::sqrt2, p - 0.5);
}

// Member `degree` of the family that starts with 1 and `first`. It overflows where `T` does, so
// that it ends in NaN at the same degree as PyTorch's.
template <class T, class Next>
T recur(T degree, double first, Next next) {
  if (!(degree > -1 && degree < 0x1p63)) return 0;
  const auto last = static_cast<int64_t>(degree);
  double previous = 1;
  double current = last == 0 ? 1 : first;
  for (int64_t k = 1; k < last && !std::isnan(current); ++k) {
    const double following = next(static_cast<double>(k), current, previous);
    previous = current;
    current = std::isinf(static_cast<T>(following)) ? following * infinity : following;
  }
  return static_cast<T>(current);
}

// The four kinds differ only in their member of degree 1.
template <class T>
T chebyshev(double x, T degree, double first) {
  const double n = std::trunc(degree);
  if (n > 8 && n < 0x1p63 && std::abs(x) <= 1) {
    const double angle = std::acos(x);
    if (std::abs(x) == 1) return static_cast<T>(std::pow(x, n) * (1 + n * (first * x - 1)));
    return static_cast<T>(std::cos(n * angle) +
                          (first - x) * std::sin(n * angle) / std::sin(angle));
  }
  return recur(degree, first, [x](double, double p, double q) { return 2 * x * p - q; });
}

template <class T>
T polynomial(Fn fn, double x, T n) {
  switch (fn) {
    case Fn::chebyshev_t:
      return chebyshev(x, n, x);
    case Fn::chebyshev_u:
      return chebyshev(x, n, 2 * x);
    case Fn::chebyshev_v:
      return chebyshev(x, n, 2 * x - 1);
    case Fn::chebyshev_w:
      return chebyshev(x, n, 2 * x + 1);
    case Fn::hermite_h:
      return recur(n, 2 * x, [x](double k, double p, double q) { return 2 * x * p - 2 * k * q; });
    case Fn::hermite_he:
      return recur(n, x, [x](double k, double p, double q) { return x * p - k * q; });
    case Fn::laguerre:
      return recur(n, 1 - x, [x](double k, double p, double q) {
        return ((2 * k + (1 - x)) * p - k * q) / (k + 1);
      });
    default:
      return recur(n, x, [x](double k, double p, double q) {
        return ((2 * k + 1) * x * p - k * q) / (k + 1);
      });
  }
}

double in_double(Fn fn, double a, double b) {
  // clang-format off
  switch (fn) {
    case Fn::logb: return std::logb(a);
    case Fn::lgamma: return log_gamma(a);
    case Fn::digamma: return digamma(a);
    case Fn::erfinv: return std::copysign(invert_erf(std::abs(a), 1 - std::abs(a)), a);
    case Fn::erfcx: return erfcx(a);
    case Fn::ndtri: return ndtri(a);
    case Fn::bessel_j0: return ::j0(a);
    case Fn::bessel_j1: return ::j1(a);
    case Fn::bessel_y0: return ::y0(a);
    case Fn::bessel_y1: return ::y1(a);
    case Fn::bessel_i0e: return scaled_bessel_i(0, a);
    case Fn::bessel_i1e: return scaled_bessel_i(1, a);
    case Fn::bessel_k0e: return scaled_bessel_k(0, a);
    case Fn::bessel_k1e: return scaled_bessel_k(1, a);
    case Fn::airy_ai: return airy_ai(a);
    case Fn::hypot: return std::hypot(a, b);
    case Fn::zeta: return hurwitz_zeta(a, b);
    default: return incomplete_gamma(a, b, fn == Fn::igammac);
  }
  // clang-format on
}

}  // namespace

template <class T>
T special_function(Fn fn, T a, T b) {
  return fn >= Fn::chebyshev_t ? polynomial(fn, a, b) : static_cast<T>(in_double(fn, a, b));
}

template float special_function(Fn, float, float);
template double special_function(Fn, double, double);

}  // namespace fusee::detail::eval
