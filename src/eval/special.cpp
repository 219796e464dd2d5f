#include "eval/special.h"

#include <cmath>

#include "eval/portable/bessel.h"
#include "eval/portable/error_functions.h"
#include "eval/portable/gamma.h"
#include "eval/portable/polynomials.h"

namespace fusee::detail::eval {
namespace {

template <class T>
double in_double(Fn fn, double a, T b) {
  // clang-format off
  switch (fn) {
    case Fn::logb: return std::logb(a);
    case Fn::lgamma: return log_gamma(a);
    case Fn::digamma: return digamma(a);
    case Fn::erfinv: return inverse_erf(a);
    case Fn::erfcx: return scaled_erfc(a);
    case Fn::ndtri: return ndtri(a);
    case Fn::bessel_j0: return ::j0(a);
    case Fn::bessel_j1: return ::j1(a);
    // The C library is slow to report an argument outside the domain.
    case Fn::bessel_y0: return a < 0 ? NAN : ::y0(a);
    case Fn::bessel_y1: return a < 0 ? NAN : ::y1(a);
    case Fn::bessel_i0e: return scaled_bessel_i(0, a);
    case Fn::bessel_i1e: return scaled_bessel_i(1, a);
    case Fn::bessel_k0e: return scaled_bessel_k(0, a);
    case Fn::bessel_k1e: return scaled_bessel_k(1, a);
    case Fn::airy_ai: return airy_ai(a);
    case Fn::hypot: return std::hypot(a, b);
    case Fn::zeta: return hurwitz_zeta(a, b);
    case Fn::igamma: return incomplete_gamma(a, b, false);
    case Fn::igammac: return incomplete_gamma(a, b, true);
    case Fn::chebyshev_t: return chebyshev_t(a, b);
    case Fn::chebyshev_u: return chebyshev_u(a, b);
    case Fn::chebyshev_v: return chebyshev_v(a, b);
    case Fn::chebyshev_w: return chebyshev_w(a, b);
    case Fn::hermite_h: return hermite_h(a, b);
    case Fn::hermite_he: return hermite_he(a, b);
    case Fn::laguerre: return laguerre(a, b);
    default: return legendre(a, b);
  }
  // clang-format on
}

}  // namespace

template <class T>
T special_function(Fn fn, T a, T b) {
  return static_cast<T>(in_double(fn, a, b));
}

template float special_function(Fn, float, float);
template double special_function(Fn, double, double);

}  // namespace fusee::detail::eval
