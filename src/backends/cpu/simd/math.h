// Elementary functions on packs of vectors. The polynomials are minimax fits. A NaN always comes
// through, which is why constants are the first operand of `min` and `max`.
#pragma once

#include "backends/cpu/simd/pack.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kNan = __builtin_nanf("");
inline constexpr float kLargest = __FLT_MAX__;
inline constexpr float kLog2E = 1.44269504F;
// The first part is short, so that its product with an exponent is exact even without FMA.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;
// Adding this rounds a float below 2^22 to an integer, which is left in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

// c0 + c1 x + c2 x^2 + ...
template <int n, class... Rest>
FUSEE_INLINE Vecs<n> polynomial(const Vecs<n>& x, float c0, float c1, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return fma(x, c1, c0);
  } else {
    return fma(x, polynomial(x, c1, rest...), c0);
  }
}

// 2^f for |f| <= 1/2.
template <int n>
FUSEE_INLINE Vecs<n> exp2_of_fraction(const Vecs<n>& f) {
  return polynomial(f, 1.0F, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F,
                    0.00132647273F);
}

// 2^t for t < 127, with 0 from -126.5 down.
template <int n>
FUSEE_INLINE Vecs<n> exp2_flushed(Vecs<n> t) {
  constexpr float kBiased = kRounder + 127;
  t = max(-127.0F, t);
  const auto rounded = t + kBiased;
  return exp2_of_fraction(t - (rounded - kBiased)) * from_bits(shift_left<23>(bits(rounded)));
}

// For the weights of a softmax, x <= 0. The relative error grows with |x|, where the result no
// longer counts beside the largest weight, which is 1.
template <int n>
FUSEE_INLINE Vecs<n> exp_of_nonpositive(const Vecs<n>& x) {
  return exp2_flushed(x * kLog2E);
}

// x 2^k for |k| <= 250, in two steps so that it overflows and underflows as a product does.
template <int n>
FUSEE_INLINE Vecs<n> scaled(const Vecs<n>& x, const Pack<IVec, n>& k) {
  const auto half = shift_right<1>(k);
  return x * from_bits(shift_left<23>(half + 127)) * from_bits(shift_left<23>(k - half + 127));
}

template <int n>
FUSEE_INLINE Vecs<n> exp2(Vecs<n> x) {
  x = min(200.0F, max(-200.0F, x));
  const auto rounded = x + kRounder;
  return scaled(exp2_of_fraction(x - (rounded - kRounder)),
                bits(rounded) - __builtin_bit_cast(int32_t, kRounder));
}

// e^x = 2^exponent (1 + excess).
template <int n>
struct Exponential {
  Vecs<n> excess;
  Pack<IVec, n> exponent;
};

template <int n>
FUSEE_INLINE Exponential<n> exponential(Vecs<n> x) {
  x = min(90.0F, max(-105.0F, x));
  const auto rounded = fma(x, kLog2E, kRounder);
  const auto k = rounded - kRounder;
  const auto r = fnma(k, kLn2Low, fnma(k, kLn2High, x));
  const auto tail = polynomial(r, 0.5F, 0.166665375F, 0.0416662656F, 0.0083672395F, 0.00139475847F);
  return {fma(r * r, tail, r), bits(rounded) - __builtin_bit_cast(int32_t, kRounder)};
}

template <int n>
FUSEE_INLINE Vecs<n> exp(const Vecs<n>& x) {
  const Exponential<n> e = exponential(x);
  return scaled(e.excess + 1.0F, e.exponent);
}

template <int n>
FUSEE_INLINE Vecs<n> expm1(const Vecs<n>& x) {
  // With half the power, which cannot overflow where the result does not.
  const Exponential<n> e = exponential(min(88.9F, max(-20.0F, x)));
  const auto half = from_bits(shift_left<23>(e.exponent + 126));
  return select(abs(x) < 0x1p-25F, x, fma(e.excess, half, half - 0.5F) * 2.0F);
}

// log |x| = exponent log 2 + rest, for x that is finite and not zero.
template <int n>
struct Logarithm {
  Vecs<n> exponent;
  Vecs<n> rest;
};

template <int n>
FUSEE_INLINE Logarithm<n> logarithm(const Vecs<n>& x) {
  constexpr int32_t kRootHalf = 0x3f3504f3;
  const auto subnormal = x < __FLT_MIN__;
  const auto offset = bits(select(subnormal, x * 0x1p24F, x)) - kRootHalf;
  const auto f = from_bits((offset & 0x7fffff) + kRootHalf) - 1.0F;
  const auto tail = polynomial(f, -0.5F, 0.333333164F, -0.250008106F, 0.200022802F, -0.166245222F,
                               0.141813055F, -0.131292239F, 0.128809869F, -0.0785738006F);
  return {to_float(shift_right<23>(offset)) - select(subnormal, 24.0F, 0.0F), fma(f * f, tail, f)};
}

// `value` where x has a finite logarithm.
template <int n>
FUSEE_INLINE Vecs<n> in_log_domain(const Vecs<n>& x, const Vecs<n>& value) {
  const auto not_positive = select(x < 0.0F, kNan, -kInfinity);
  return select(x <= 0.0F, not_positive, select(x < kInfinity, value, x));
}

template <int n>
FUSEE_INLINE Vecs<n> log(const Vecs<n>& x) {
  const Logarithm<n> l = logarithm(x);
  return in_log_domain(x, fma(l.exponent, kLn2High, fma(l.exponent, kLn2Low, l.rest)));
}

template <int n>
FUSEE_INLINE Vecs<n> log2(const Vecs<n>& x) {
  const Logarithm<n> l = logarithm(x);
  return in_log_domain(x, fma(l.rest, kLog2E, l.exponent));
}

template <int n>
FUSEE_INLINE Vecs<n> log10(const Vecs<n>& x) {
  const Logarithm<n> l = logarithm(x);
  const auto low = fma(l.exponent, 2.48745664e-4F, l.rest * 0.434294482F);
  return in_log_domain(x, fma(l.exponent, 0.30078125F, low));
}

template <int n>
FUSEE_INLINE Vecs<n> logb(const Vecs<n>& x) {
  const auto size = abs(x);
  const auto subnormal = size < __FLT_MIN__;
  const auto biased = to_float(shift_right<23>(bits(select(subnormal, size * 0x1p24F, size))));
  return in_log_domain(size, biased - select(subnormal, 151.0F, 127.0F));
}

template <int n>
FUSEE_INLINE Vecs<n> log1p(const Vecs<n>& x) {
  const auto sum = x + 1.0F;
  const auto lost = select((0.0F < sum) & (sum < 0x1p24F), (x - (sum - 1.0F)) / sum, 0.0F);
  return select(equals(sum, 1.0F), x, log(sum) + lost);
}

// Where `pow` is accurate: the logarithm's rounding error is multiplied by y.
inline constexpr float kLargestExponent = 8;

// For finite x, and |y| <= kLargestExponent.
template <int n>
FUSEE_INLINE Vecs<n> pow(const Vecs<n>& x, const Vecs<n>& y) {
  const Logarithm<n> l = logarithm(abs(x));
  const auto y_high = from_bits(bits(y) & ~0xfff);
  const auto exact = y_high * l.exponent;
  const auto rest = fma(y, l.rest * kLog2E, (y - y_high) * l.exponent);
  const auto k = round(exact + rest);
  auto power = scaled(exp2_of_fraction((exact - k) + rest), to_int(min(200.0F, max(-200.0F, k))));
  const auto of_zero = select(y < 0.0F, kInfinity, select(0.0F < y, 0.0F, 1.0F));
  power = select(equals(x, 0.0F), of_zero, power);
  const auto odd_sign = shift_left<31>(to_int(y)) & bits(x);
  return select(equals(round(y), y), from_bits(bits(power) | odd_sign),
                select(x < 0.0F, kNan, power));
}

// Where the products in `sine_past` are exact.
inline constexpr float kLargestAngle = 10000;

// sin(x - turns pi), where that angle is within pi / 2, negated if `parity` is odd.
template <int n>
FUSEE_INLINE Vecs<n> sine_past(const Vecs<n>& x, const Vecs<n>& turns, const Vecs<n>& parity) {
  auto r = fnma(turns, 0x1.92p1F, x);
  r = fnma(turns, 0x1.fbp-11F, r);
  r = fnma(turns, 0x1.51p-21F, r);
  r = fnma(turns, 0x1.0b4612p-33F, r);
  const auto s = r * r;
  const auto ratio =
      polynomial(s, 1.0F, -0.166666597F, 0.00833304692F, -0.000198078473F, 2.6012583e-06F);
  return from_bits(bits(max(-1.0F, min(1.0F, r * ratio))) ^ shift_left<31>(bits(parity)));
}

inline constexpr float kInversePi = 0.318309886F;

// These two are for |x| <= kLargestAngle.
template <int n>
FUSEE_INLINE Vecs<n> sin(const Vecs<n>& x) {
  const auto rounded = fma(x, kInversePi, kRounder);
  return sine_past(x, rounded - kRounder, rounded);
}

template <int n>
FUSEE_INLINE Vecs<n> cos(const Vecs<n>& x) {
  const auto rounded = fma(x, kInversePi, 0.5F) + kRounder;
  return select(abs(x) < 0x1p-12F, 1.0F, sine_past(x, (rounded - kRounder) - 0.5F, rounded));
}

template <int n>
FUSEE_INLINE Vecs<n> atan(const Vecs<n>& x) {
  const auto a = abs(x);
  const auto steep = 1.0F < a;
  const auto t = select(steep, 1.0F / a, a);
  const auto s = t * t;
  const auto tail = polynomial(s, -0.333331674F, 0.199941367F, -0.142142087F, 0.106789403F,
                               -0.0758057758F, 0.0435535312F, -0.0165811777F, 0.00297458889F);
  const auto angle = fma(t * s, tail, t);
  return copysign(select(steep, 1.57079633F - angle, angle), x);
}

template <int n>
FUSEE_INLINE Vecs<n> asin(const Vecs<n>& x) {
  return atan(x / sqrt((1.0F - x) * (1.0F + x)));
}

template <int n>
FUSEE_INLINE Vecs<n> acos(const Vecs<n>& x) {
  return 2.0F * atan(sqrt((1.0F - x) / (1.0F + x)));
}

// e^|x| / 2, which is finite a little further than e^|x| is.
template <int n>
FUSEE_INLINE Vecs<n> half_exp(const Vecs<n>& x) {
  const Exponential<n> e = exponential(abs(x));
  return scaled(e.excess + 1.0F, e.exponent - 1);
}

template <int n>
FUSEE_INLINE Vecs<n> cosh(const Vecs<n>& x) {
  const auto half = half_exp(x);
  return half + 0.25F / half;
}

template <int n>
FUSEE_INLINE Vecs<n> sinh(const Vecs<n>& x) {
  const auto half = half_exp(x);
  const auto s = x * x;
  const auto series = polynomial(s, 1.0F / 6, 1.0F / 120, 1.0F / 5040, 1.0F / 362880);
  return copysign(select(s < 1.0F, fma(x * s, series, x), half - 0.25F / half), x);
}

// Beyond this, x^2 and x^2 + 1 are one float.
inline constexpr float kFarFromOne = 0x1p13F;

template <int n>
FUSEE_INLINE Vecs<n> asinh(const Vecs<n>& x) {
  const auto a = abs(x);
  const auto far = kFarFromOne < a;
  const auto excess = select(far, a - 1.0F, a + a * a / (sqrt(fma(a, a, 1.0F)) + 1.0F));
  return copysign(log1p(excess) + select(far, kLn2High + kLn2Low, 0.0F), x);
}

template <int n>
FUSEE_INLINE Vecs<n> acosh(const Vecs<n>& x) {
  const auto far = kFarFromOne < x;
  const auto t = select(x < 1.0F, kNan, x - 1.0F);
  const auto excess = select(far, t, t + sqrt(t * (t + 2.0F)));
  return log1p(excess) + select(far, kLn2High + kLn2Low, 0.0F);
}

template <int n>
FUSEE_INLINE Vecs<n> atanh(const Vecs<n>& x) {
  const auto a = abs(x);
  return copysign(0.5F * log1p((a + a) / (1.0F - a)), x);
}

template <int n>
FUSEE_INLINE Vecs<n> tanh(const Vecs<n>& x) {
  const auto a = min(10.0F, abs(x));
  const auto s = a * a;
  const auto tail =
      polynomial(s, -0.333332837F, 0.133315012F, -0.0537444316F, 0.0206538066F, -0.00572082074F);
  const auto far = 1.0F - 2.0F / (exp2_flushed(a * (2 * kLog2E)) + 1.0F);
  return copysign(select(s < 0.39F, fma(a * s, tail, a), far), x);
}

template <int n>
FUSEE_INLINE Vecs<n> erf(const Vecs<n>& x) {
  const auto a = min(4.0F, abs(x));
  const auto near = polynomial(a * a, 0.128379166F, -0.37612626F, 0.112836003F, -0.0268544443F,
                               0.00518953567F, -0.000802084222F, 7.88912294e-05F);
  const auto log2_erfc = polynomial(a, -0.00385626103F, -1.61211634F, -0.944237471F, -0.127865389F,
                                    0.0213180035F, -0.00165939401F);
  return copysign(select(a < 1.0F, fma(a, near, a), 1.0F - exp2_flushed(log2_erfc)), x);
}

// 1 + e^-x, as 2 e^-r times half a power of two, which is finite wherever the sum is.
template <int n>
FUSEE_INLINE Vecs<n> one_plus_exp_of_minus(Vecs<n> x) {
  constexpr float kBiased = kRounder + 126;
  // The upper bound spares the slow arithmetic of subnormals, which the sum would drop anyway.
  x = min(20.0F, max(-89.0F, x));
  const auto rounded = fma(x, -kLog2E, kBiased);
  const auto k = rounded - kBiased;
  const auto r = fma(k, kLn2Low, fma(k, kLn2High, x));
  const auto twice =
      polynomial(r, 2.0F, -2.0F, 1.0F, -0.33333075F, 0.0833325312F, -0.016734479F, 0.00278951694F);
  return fma(twice, from_bits(shift_left<23>(bits(rounded))), 1.0F);
}

template <int n>
FUSEE_INLINE Vecs<n> sigmoid(const Vecs<n>& x) {
  return 1.0F / one_plus_exp_of_minus(x);
}

template <int n>
FUSEE_INLINE Vecs<n> silu(const Vecs<n>& x) {
  return x / one_plus_exp_of_minus(x);
}

// The normal distribution's tail is 1 / (2 (1 + q)^8), for a polynomial q that keeps rising beyond
// the range of its fit. Squaring (1 + q) as q (2 + q) + 1 keeps the digits of a small q. As with
// 1 + erf, the error for negative x is small beside x, not beside the result.
template <int n>
FUSEE_INLINE Vecs<n> gelu(const Vecs<n>& x) {
  const auto a = abs(x);
  auto q = a * polynomial(a, 0.0997348353F, 0.0447711349F, 0.00864054542F, 0.000914173317F,
                          0.000160304F, 7.77662863e-05F, -1.26182676e-05F, 2.58793284e-06F);
  q = q * (q + 2.0F);
  q = q * (q + 2.0F);
  const auto half = copysign(0.5F, x);
  return x * ((half + 0.5F) - half / fma(q, q + 2.0F, 1.0F));
}

// x (1 + tanh u) / 2 is x / (1 + e^(-2u)).
template <int n>
FUSEE_INLINE Vecs<n> gelu_tanh(const Vecs<n>& x) {
  constexpr float kFactor = -2 * 0.797884561F * kLog2E;
  // At 128 the exponent's bits are those of infinity.
  const auto t = min(128.0F, x * fma(x * x, kFactor * 0.044715F, kFactor));
  return x / (exp2_flushed(t) + 1.0F);
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
