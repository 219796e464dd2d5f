#pragma once

// The functions for which `is_special` holds, with PyTorch's values at their poles and limits.

#include "ir/functions.h"

namespace fusee::detail::eval {

// For float and double. A function of one operand ignores `b`.
template <class T>
T special_function(Fn fn, T a, T b);

// special_gamma.cpp
double log_gamma(double x);
double digamma(double x);
double hurwitz_zeta(double s, double q);
double incomplete_gamma(double a, double x, bool upper);  // Regularised.

// special_bessel.cpp. The modified functions are scaled by exp(-|x|) and by exp(x).
double scaled_bessel_i(int order, double x);
double scaled_bessel_k(double order, double x);
double airy_ai(double x);

}  // namespace fusee::detail::eval
