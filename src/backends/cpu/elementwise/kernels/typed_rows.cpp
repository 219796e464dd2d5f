// Row kernels for integers, bool and float64, and for comparisons, selection and conversions.
// A bool is a byte that holds 0 or 1, and integers that wrap are computed unsigned.

#include "backends/cpu/elementwise/kernels/rows.h"
#include "backends/cpu/machine/isa.h"
#include "backends/cpu/simd/loops.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

template <class T>
const T* operand(const RowArguments& args, int k, int64_t row) {
  return static_cast<const T*>(args.in[k]) + row * args.in_step[k];
}

template <class F, class A, class B = void, class C = void>
bool map_rows(const RowArguments& args) {
  for (int64_t row = 0; row < args.rows; ++row) {
    const auto fill = [&](auto... in) {
      using Out = decltype(F{}(*in...));
      Out* out = static_cast<Out*>(args.out) + row * args.out_step;
      for_each_independent(args.columns, [=](int64_t i) { out[i] = F{}(in[i]...); });
    };
    if constexpr (__is_same(B, void)) {
      fill(operand<A>(args, 0, row));
    } else if constexpr (__is_same(C, void)) {
      fill(operand<A>(args, 0, row), operand<B>(args, 1, row));
    } else {
      fill(operand<A>(args, 0, row), operand<B>(args, 1, row), operand<C>(args, 2, row));
    }
  }
  return true;
}

template <class A, class F>
RowFunction unary(F) {
  return {.kernel = map_rows<F, A>};
}

template <class A, class F>
RowFunction binary(F) {
  return {.kernel = map_rows<F, A, A>};
}

template <class T>
RowFunction selection() {
  const auto choose = [](uint8_t condition, T a, T b) -> T { return condition != 0 ? a : b; };
  return {.kernel = map_rows<decltype(choose), uint8_t, T, T>};
}

template <class T>
RowFunction comparison(Fn fn) {
  // clang-format off
  switch (fn) {
    case Fn::equal: return binary<T>([](T a, T b) -> uint8_t { return a == b; });
    case Fn::not_equal: return binary<T>([](T a, T b) -> uint8_t { return a != b; });
    case Fn::less: return binary<T>([](T a, T b) -> uint8_t { return a < b; });
    case Fn::less_equal: return binary<T>([](T a, T b) -> uint8_t { return a <= b; });
    default: return {};
  }
  // clang-format on
}

// `U` is the unsigned type as wide as `T`.
template <class T, class U>
RowFunction integer_function(Fn fn) {
  constexpr U kBits = 8 * sizeof(T);
  // clang-format off
  switch (fn) {
    case Fn::neg: return unary<U>([](U a) -> U { return U{0} - a; });
    case Fn::abs: return unary<T>([](T a) -> U { return a > 0 || T(-1) > 0 ? U(a) : U{0} - U(a); });
    case Fn::bit_not: return unary<U>([](U a) -> U { return ~a; });
    case Fn::add: return binary<U>([](U a, U b) -> U { return a + b; });
    case Fn::sub: return binary<U>([](U a, U b) -> U { return a - b; });
    case Fn::mul: return binary<U>([](U a, U b) -> U { return a * b; });
    case Fn::max: return binary<T>([](T a, T b) -> T { return a < b ? b : a; });
    case Fn::min: return binary<T>([](T a, T b) -> T { return b < a ? b : a; });
    case Fn::bit_and: return binary<U>([](U a, U b) -> U { return a & b; });
    case Fn::bit_or: return binary<U>([](U a, U b) -> U { return a | b; });
    case Fn::bit_xor: return binary<U>([](U a, U b) -> U { return a ^ b; });
    case Fn::shift_left: return binary<U>([](U a, U b) -> U { return b < kBits ? a << b : 0; });
    case Fn::shift_right:
      return binary<T>([](T a, T b) -> T { return U(b) < kBits ? a >> b : a >> (kBits - 1) >> 1; });
    default: return comparison<T>(fn);
  }
  // clang-format on
}

RowFunction bool_function(Fn fn) {
  if (fn == Fn::bit_not) return unary<uint8_t>([](uint8_t a) -> uint8_t { return a == 0; });
  if (fn == Fn::shift_left || fn == Fn::shift_right) return {};
  return integer_function<uint8_t, uint8_t>(fn == Fn::add   ? Fn::bit_or
                                            : fn == Fn::mul ? Fn::bit_and
                                                            : fn);
}

[[gnu::always_inline]] inline uint64_t bits(double x) { return __builtin_bit_cast(uint64_t, x); }
[[gnu::always_inline]] inline double from_bits(uint64_t x) { return __builtin_bit_cast(double, x); }

// By masks, since GCC would move the arithmetic into the arms of a `?:`, and not vectorise it.
[[gnu::always_inline]] inline double within(double x, double limit) {
  const uint64_t beyond = uint64_t{0} - static_cast<uint64_t>(__builtin_fabs(x) > limit);
  return from_bits((bits(x) & ~beyond) | (bits(__builtin_copysign(limit, x)) & beyond));
}

// e^x = 2^power (1 + rest).
struct Exponential {
  uint64_t power;  // In two's complement.
  double rest;
};

// Taylor's series for e^r, where |r| <= log(2) / 2, is exact to the last bit.
[[gnu::always_inline]] inline Exponential split_exponential(double x) {
  constexpr double kRounder = 0x1.8p52;  // Adding it leaves an integer in the low bits.
  const double rounded = x * 1.4426950408889634 + kRounder, k = rounded - kRounder;
  const double r = x - k * 0x1.62e42feep-1 - k * 0x1.a39ef35793c76p-33, s = r * r;
  const double even =
      1.0 / 2 +
      s * (1.0 / 24 +
           s * (1.0 / 720 + s * (1.0 / 40320 + s * (1.0 / 3628800 + s * (1.0 / 479001600)))));
  const double odd =
      1.0 / 6 +
      s * (1.0 / 120 +
           s * (1.0 / 5040 + s * (1.0 / 362880 + s * (1.0 / 39916800 + s * (1.0 / 6227020800)))));
  return {bits(rounded) - bits(kRounder), r + s * (even + r * odd)};
}

[[gnu::always_inline]] inline double exponential(double x) {
  const Exponential e = split_exponential(within(x, 800));
  // In two steps, so that it overflows and underflows as a product does.
  const uint64_t biased = e.power + 2046, half = biased >> 1;
  return (1 + e.rest) * from_bits(half << 52) * from_bits((biased - half) << 52);
}

// From e^2x - 1, which keeps its accuracy near zero.
[[gnu::always_inline]] inline double hyperbolic_tangent(double x) {
  const Exponential e = split_exponential(2 * __builtin_fabs(within(x, 20)));
  const double power = from_bits((e.power + 1023) << 52), less_one = power * e.rest + (power - 1);
  return __builtin_copysign(less_one / (less_one + 2), x);
}

RowFunction double_function(Fn fn) {
  using T = double;
  // clang-format off
  switch (fn) {
    case Fn::neg: return unary<T>([](T a) { return -a; });
    case Fn::abs: return unary<T>([](T a) { return __builtin_fabs(a); });
    case Fn::sqrt: return unary<T>([](T a) { return __builtin_sqrt(a); });
    case Fn::floor: return unary<T>([](T a) { return __builtin_floor(a); });
    case Fn::ceil: return unary<T>([](T a) { return __builtin_ceil(a); });
    case Fn::trunc: return unary<T>([](T a) { return __builtin_trunc(a); });
    case Fn::round: return unary<T>([](T a) { return __builtin_nearbyint(a); });
    case Fn::exp: return {.kernel = unary<T>([](T a) { return exponential(a); }).kernel, .cycles = 4};
    case Fn::tanh: return {.kernel = unary<T>([](T a) { return hyperbolic_tangent(a); }).kernel, .cycles = 5};
    case Fn::sigmoid: return {.kernel = unary<T>([](T a) { return 1 / (1 + exponential(-a)); }).kernel, .cycles = 5};
    case Fn::silu: return {.kernel = unary<T>([](T a) { return a / (1 + exponential(-a)); }).kernel, .cycles = 5};
    case Fn::add: return binary<T>([](T a, T b) { return a + b; });
    case Fn::sub: return binary<T>([](T a, T b) { return a - b; });
    case Fn::mul: return binary<T>([](T a, T b) { return a * b; });
    case Fn::div: return binary<T>([](T a, T b) { return a / b; });
    case Fn::max: return binary<T>([](T a, T b) { return (a < b) | (b != b) ? b : a; });
    case Fn::min: return binary<T>([](T a, T b) { return (b < a) | (b != b) ? b : a; });
    default: return comparison<T>(fn);
  }
  // clang-format on
}

RowFunction function(Fn fn, DType dtype) {
  if (fn == Fn::select) {
    switch (element_size(dtype)) {
      case 1:
        return selection<uint8_t>();
      case 2:
        return selection<uint16_t>();
      case 4:
        return selection<uint32_t>();
      case 8:
        return selection<uint64_t>();
      default:
        return {};
    }
  }
  // clang-format off
  switch (dtype) {
    case boolean: return bool_function(fn);
    case u8: return integer_function<uint8_t, uint8_t>(fn);
    case i32: return integer_function<int32_t, uint32_t>(fn);
    case i64: return integer_function<int64_t, uint64_t>(fn);
    case f32: return comparison<float>(fn);
    case f64: return double_function(fn);
    default: return {};
  }
  // clang-format on
}

// ---- Conversions, by the rules of core/element.h, but with no branches.

uint32_t word(float value) { return __builtin_bit_cast(uint32_t, value); }
float real(uint32_t value) { return __builtin_bit_cast(float, value); }

// GCC would move float arithmetic into the arms of a `?:`, and then not vectorise it.
uint32_t blend(bool condition, uint32_t a, uint32_t b) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (a & mask) | (b & ~mask);
}

constexpr auto kFromFloat16 = [](uint16_t half) {
  const int32_t magnitude = half & 0x7fff;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000U : 0x38000000U);
  const uint32_t subnormal = word(static_cast<float>(magnitude) * 0x1p-24F);
  return blend(magnitude < 0x400, subnormal, normal) | ((half & 0x8000U) << 16);
};

constexpr auto kToFloat16 = [](uint32_t bits) -> uint16_t {
  const uint32_t magnitude = bits & 0x7fffffffU;
  uint32_t half = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1)) >> 13;
  half = blend(magnitude < 0x38800000U, word(real(magnitude) + 0.5F) - 0x3f000000U, half);
  half = blend(magnitude >= 0x47800000U, blend(magnitude > 0x7f800000U, 0x7e00, 0x7c00), half);
  return half | ((bits >> 16) & 0x8000U);
};

constexpr auto kFromBFloat16 = [](uint16_t half) { return uint32_t{half} << 16; };

constexpr auto kToBFloat16 = [](uint32_t bits) -> uint16_t {
  const bool nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return blend(nan, 0x7fc0, (bits + 0x7fffU + ((bits >> 16) & 1)) >> 16);
};

template <class From, class To>
RowFunction cast() {
  return unary<From>([](From a) { return static_cast<To>(a); });
}

template <class From>
RowFunction to_bool() {
  return unary<From>([](From a) -> uint8_t { return a != 0; });
}

template <class From, class To>
RowFunction truncation() {
  if constexpr (sizeof(From) == 4 && sizeof(To) == 4) {
    return unary<uint32_t>([](uint32_t bits) {
      const bool fits = (bits & 0x7fffffffU) < word(0x1p31F);
      return static_cast<To>(real(blend(fits, bits, word(-0x1p31F))));
    });
  } else {
    constexpr From kLimit = sizeof(To) == 4 ? 0x1p31 : 0x1p63;
    return unary<From>(
        [](From a) { return static_cast<To>(__builtin_fabs(a) < kLimit ? a : -kLimit); });
  }
}

constexpr int pair(DType from, DType to) {
  return static_cast<int>(from) * 16 + static_cast<int>(to);
}

// Other conversions go through int32, int64 or float32.
RowFunction conversion(DType from, DType to) {
  // clang-format off
  switch (pair(from == boolean ? u8 : from, to)) {
    case pair(u8, boolean): case pair(i8, boolean): return to_bool<uint8_t>();
    case pair(i32, boolean): return to_bool<int32_t>();
    case pair(i64, boolean): return to_bool<int64_t>();
    case pair(f32, boolean): return to_bool<float>();
    case pair(f64, boolean): return to_bool<double>();
    case pair(u8, u8): case pair(u8, i8): case pair(i8, u8): return cast<uint8_t, uint8_t>();
    case pair(u8, i32): return cast<uint8_t, int32_t>();
    case pair(u8, f32): return cast<uint8_t, float>();
    case pair(i8, i32): return cast<int8_t, int32_t>();
    case pair(u16, i32): return cast<uint16_t, int32_t>();
    case pair(i16, i32): return cast<int16_t, int32_t>();
    case pair(u32, i64): return cast<uint32_t, int64_t>();
    case pair(i32, u8): case pair(i32, i8): return cast<int32_t, uint8_t>();
    case pair(i32, u16): case pair(i32, i16): return cast<int32_t, uint16_t>();
    case pair(i32, i32): case pair(i32, u32): return cast<uint32_t, uint32_t>();
    case pair(i32, i64): return cast<int32_t, int64_t>();
    case pair(i32, f32): return cast<int32_t, float>();
    case pair(i32, f64): return cast<int32_t, double>();
    case pair(i64, i32): case pair(i64, u32): return cast<int64_t, uint32_t>();
    case pair(i64, i64): return cast<uint64_t, uint64_t>();
    case pair(i64, f32): return cast<int64_t, float>();
    case pair(i64, f64): return cast<int64_t, double>();
    case pair(f16, f32): return unary<uint16_t>(kFromFloat16);
    case pair(bf16, f32): return unary<uint16_t>(kFromBFloat16);
    case pair(f32, f16): return unary<uint32_t>(kToFloat16);
    case pair(f32, bf16): return unary<uint32_t>(kToBFloat16);
    case pair(f32, i32): return truncation<float, int32_t>();
    case pair(f32, i64): return truncation<float, int64_t>();
    case pair(f32, f32): return cast<uint32_t, uint32_t>();
    case pair(f32, f64): return cast<float, double>();
    case pair(f64, i32): return truncation<double, int32_t>();
    case pair(f64, i64): return truncation<double, int64_t>();
    case pair(f64, f32): return cast<double, float>();
    case pair(f64, f64): return cast<uint64_t, uint64_t>();
    default: return {};
  }
  // clang-format on
}

constexpr TypedRows kTable{function, conversion};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const TypedRows& kernel_table<TypedRows, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
