#pragma once

// The table of elementwise functions. Operands share one dtype, and broadcast as in NumPy.
// Integers wrap. float16 and bfloat16 compute in float32 and round once.

#include <optional>
#include <span>
#include <string_view>

#include "fusee/dtype.h"

namespace fusee::detail {

// ROW(name, operands, dtypes taken). `Takes` and the results that are bool are defined below.
// clang-format off
#define FUSEE_FUNCTIONS(ROW)                                                                     \
  ROW(neg, 1, numbers)                                                                           \
  ROW(abs, 1, reals)                                                                             \
  ROW(bit_not, 1, bits)      /* On bool, logical not. */                                         \
  ROW(conj, 1, inexact)                                                                          \
  ROW(floor, 1, floats)                                                                          \
  ROW(ceil, 1, floats)                                                                           \
  ROW(round, 1, floats)      /* Halves go to the even neighbour. */                              \
  ROW(trunc, 1, floats)                                                                          \
  ROW(sqrt, 1, inexact)                                                                          \
  ROW(exp, 1, inexact)                                                                           \
  ROW(expm1, 1, floats)                                                                          \
  ROW(log, 1, inexact)                                                                           \
  ROW(log1p, 1, floats)                                                                          \
  ROW(log2, 1, floats)                                                                           \
  ROW(log10, 1, floats)                                                                          \
  ROW(sin, 1, inexact)                                                                           \
  ROW(cos, 1, inexact)                                                                           \
  ROW(tan, 1, inexact)                                                                           \
  ROW(asin, 1, inexact)                                                                          \
  ROW(acos, 1, inexact)                                                                          \
  ROW(atan, 1, inexact)                                                                          \
  ROW(sinh, 1, inexact)                                                                          \
  ROW(cosh, 1, inexact)                                                                          \
  ROW(tanh, 1, inexact)                                                                          \
  ROW(asinh, 1, inexact)                                                                         \
  ROW(acosh, 1, inexact)                                                                         \
  ROW(atanh, 1, inexact)                                                                         \
  ROW(erf, 1, floats)                                                                            \
  ROW(erfc, 1, floats)                                                                           \
  ROW(sigmoid, 1, floats)                                                                        \
  ROW(silu, 1, floats)                                                                           \
  ROW(gelu, 1, floats)                                                                           \
  ROW(gelu_tanh, 1, floats)                                                                      \
  ROW(add, 2, all)           /* On bool, or. */                                                  \
  ROW(sub, 2, numbers)                                                                           \
  ROW(mul, 2, all)           /* On bool, and. */                                                 \
  ROW(div, 2, numbers)       /* Integers round toward zero; by zero is an InputError. */         \
  ROW(floor_div, 2, reals)   /* Python's `//`, with the same error. */                           \
  ROW(fmod, 2, reals)        /* Has the dividend's sign, with the same error. */                 \
  ROW(floor_mod, 2, reals)   /* Python's `%`, with the same error. */                            \
  ROW(pow, 2, numbers)       /* A negative integer power of other than 1 and -1 is 0. */         \
  ROW(atan2, 2, floats)                                                                          \
  ROW(gcd, 2, bits)          /* Never negative. */                                               \
  ROW(max, 2, ordered)       /* NaN if either is. */                                             \
  ROW(min, 2, ordered)       /* NaN if either is. */                                             \
  ROW(bit_and, 2, bits)                                                                          \
  ROW(bit_or, 2, bits)                                                                           \
  ROW(bit_xor, 2, bits)                                                                          \
  ROW(shift_left, 2, bits)   /* A negative or too large count shifts everything out. */          \
  ROW(shift_right, 2, bits)  /* Likewise; keeps the sign. */                                     \
  ROW(equal, 2, all)                                                                             \
  ROW(not_equal, 2, all)                                                                         \
  ROW(less, 2, ordered)                                                                          \
  ROW(less_equal, 2, ordered)                                                                    \
  ROW(select, 3, all)        /* (condition, then, otherwise), where the condition is bool. */    \
  ROW(logb, 1, floats)       /* The exponent: floor(log2(|x|)), exactly. */                      \
  ROW(lgamma, 1, floats)                                                                         \
  ROW(digamma, 1, floats)                                                                        \
  ROW(erfinv, 1, floats)                                                                         \
  ROW(erfcx, 1, floats)      /* exp(x^2) erfc(x) */                                              \
  ROW(ndtri, 1, floats)      /* The quantile of the standard normal distribution. */             \
  ROW(bessel_j0, 1, floats)                                                                      \
  ROW(bessel_j1, 1, floats)                                                                      \
  ROW(bessel_y0, 1, floats)                                                                      \
  ROW(bessel_y1, 1, floats)                                                                      \
  ROW(bessel_i0e, 1, floats) /* Times exp(-|x|), as is the next. */                              \
  ROW(bessel_i1e, 1, floats)                                                                     \
  ROW(bessel_k0e, 1, floats) /* Times exp(x), as is the next. */                                 \
  ROW(bessel_k1e, 1, floats)                                                                     \
  ROW(airy_ai, 1, floats)                                                                        \
  ROW(hypot, 2, floats)                                                                          \
  ROW(zeta, 2, floats)       /* Hurwitz's, of (s, q). */                                         \
  ROW(igamma, 2, floats)     /* Lower and regularised, of (a, x); the next is the upper. */      \
  ROW(igammac, 2, floats)                                                                        \
  ROW(chebyshev_t, 2, floats) /* From here on, polynomials of (x, degree). */                    \
  ROW(chebyshev_u, 2, floats)                                                                    \
  ROW(chebyshev_v, 2, floats)                                                                    \
  ROW(chebyshev_w, 2, floats)                                                                    \
  ROW(hermite_h, 2, floats)                                                                      \
  ROW(hermite_he, 2, floats)                                                                     \
  ROW(laguerre, 2, floats)                                                                       \
  ROW(legendre, 2, floats)

enum class Fn : uint8_t {
#define FUSEE_ROW(name, operands, takes) name,
  FUSEE_FUNCTIONS(FUSEE_ROW)
#undef FUSEE_ROW
};
// clang-format on

enum class Takes : uint8_t {
  all,
  numbers,  // All but bool.
  ordered,  // All but complex.
  reals,    // Integers and floats.
  bits,     // Integers and bool.
  floats,
  inexact,  // Floats and complex.
};

bool includes(Takes takes, DType dtype);

struct Function {
  std::string_view name;
  size_t operands;
  Takes takes;
};

const Function& describe(Fn fn);
std::optional<Fn> function_named(std::string_view name);

constexpr bool is_comparison(Fn fn) { return fn >= Fn::equal && fn <= Fn::less_equal; }

// The rare functions of floats, which have one definition that every host backend calls.
constexpr bool is_special(Fn fn) { return fn >= Fn::logb && fn <= Fn::legendre; }

}  // namespace fusee::detail
