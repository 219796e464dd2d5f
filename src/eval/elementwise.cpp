#include <numbers>
#include <utility>

#include "core/strides.h"
#include "core/text.h"
#include "eval/arithmetic.h"
#include "eval/eval.h"
#include "eval/families.h"
#include "eval/special.h"
#include "fusee/error.h"

namespace fusee::detail::eval {
namespace {

// Adjacent elements of each operand, and room for as many results.
template <class T>
struct Chunk {
  std::array<const T*, 3> in;
  T* out;
  int64_t count;

  template <class F>
  void unary(F f) const {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(f(in[0][i]));
  }

  template <class F>
  void binary(F f) const {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(f(in[0][i], in[1][i]));
  }

  // For what folding does to large weights. Blocks of a fixed length vectorise at -O2.
  template <T (*F)(T, T)>
  void vectorised() const {
    const T* a = in[0];
    const T* b = in[1];
    int64_t i = 0;
    if constexpr (std::is_same_v<T, float>) {
      for (T* to = out; i + 4 <= count; i += 4) {
        T block[4];
        for (int j = 0; j < 4; ++j) block[j] = F(a[i + j], b[i + j]);
        for (int j = 0; j < 4; ++j) to[i + j] = block[j];
      }
    }
    for (; i < count; ++i) out[i] = F(a[i], b[i]);
  }
};

template <class T>
using UnaryFunction = T (*)(T);

// The functions that take floats and complex numbers, or null for another.
template <class T>
UnaryFunction<T> analytic_function(Fn fn) {
  // clang-format off
  switch (fn) {
    case Fn::sqrt: return [](T x) { return std::sqrt(x); };
    case Fn::exp: return [](T x) { return std::exp(x); };
    case Fn::log: return [](T x) { return std::log(x); };
    case Fn::sin: return [](T x) { return std::sin(x); };
    case Fn::cos: return [](T x) { return std::cos(x); };
    case Fn::tan: return [](T x) { return std::tan(x); };
    case Fn::asin: return [](T x) { return std::asin(x); };
    case Fn::acos: return [](T x) { return std::acos(x); };
    case Fn::atan: return [](T x) { return std::atan(x); };
    case Fn::sinh: return [](T x) { return std::sinh(x); };
    case Fn::cosh: return [](T x) { return std::cosh(x); };
    case Fn::tanh: return [](T x) { return std::tanh(x); };
    case Fn::asinh: return [](T x) { return std::asinh(x); };
    case Fn::acosh: return [](T x) { return std::acosh(x); };
    case Fn::atanh: return [](T x) { return std::atanh(x); };
    default: return nullptr;
  }
  // clang-format on
}

double gelu_tanh(double x) {
  constexpr double root_of_two_over_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x / 2 * (1 + std::tanh(root_of_two_over_pi * (x + 0.044715 * x * x * x)));
}

// The functions of one float, or null for another. Every float dtype goes through double.
UnaryFunction<double> float_function(Fn fn) {
  // clang-format off
  switch (fn) {
    case Fn::abs: return [](double x) { return std::abs(x); };
    case Fn::floor: return [](double x) { return std::floor(x); };
    case Fn::ceil: return [](double x) { return std::ceil(x); };
    case Fn::round: return [](double x) { return std::nearbyint(x); };
    case Fn::trunc: return [](double x) { return std::trunc(x); };
    case Fn::expm1: return [](double x) { return std::expm1(x); };
    case Fn::log1p: return [](double x) { return std::log1p(x); };
    case Fn::log2: return [](double x) { return std::log2(x); };
    case Fn::log10: return [](double x) { return std::log10(x); };
    case Fn::erf: return [](double x) { return std::erf(x); };
    case Fn::erfc: return [](double x) { return std::erfc(x); };
    case Fn::sigmoid: return [](double x) { return 1 / (1 + std::exp(-x)); };
    case Fn::silu: return [](double x) { return x / (1 + std::exp(-x)); };
    case Fn::gelu: return [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); };
    case Fn::gelu_tanh: return gelu_tanh;
    default: return analytic_function<double>(fn);
  }
  // clang-format on
}

[[noreturn]] void refuse_function(Fn fn) {
  throw Error(cat("The function ", describe(fn).name, " has no definition for this dtype."));
}

template <std::floating_point T>
void apply_special(Fn fn, const Chunk<T>& chunk) {
  if (fn == Fn::atan2) return chunk.binary([](T a, T b) { return std::atan2(a, b); });
  if (fn == Fn::conj) return chunk.unary([](T a) { return a; });
  if (is_special(fn)) {
    if (describe(fn).operands == 1)
      return chunk.unary([fn](T a) { return special_function(fn, a, a); });
    return chunk.binary([fn](T a, T b) { return special_function(fn, a, b); });
  }
  const auto function = float_function(fn);
  if (function == nullptr) refuse_function(fn);
  chunk.unary(function);
}

void apply_special(Fn fn, const Chunk<Complex>& chunk) {
  if (fn == Fn::conj) return chunk.unary([](Complex a) { return std::conj(a); });
  const auto function = analytic_function<Complex>(fn);
  if (function == nullptr) refuse_function(fn);
  chunk.unary(function);
}

template <std::integral T>
void apply_special(Fn fn, const Chunk<T>& chunk) {
  // clang-format off
  switch (fn) {
    case Fn::abs: return chunk.unary([](T a) { return std::cmp_less(a, 0) ? negated(a) : a; });
    case Fn::bit_not: return chunk.unary(std::bit_not<T>());
    case Fn::bit_and: return chunk.binary(std::bit_and<T>());
    case Fn::bit_or: return chunk.binary(std::bit_or<T>());
    case Fn::bit_xor: return chunk.binary(std::bit_xor<T>());
    case Fn::gcd: return chunk.binary(common_divisor<T>);
    case Fn::shift_left: return chunk.binary(shifted_left<T>);
    case Fn::shift_right: return chunk.binary(shifted_right<T>);
    default: refuse_function(fn);
  }
  // clang-format on
}

template <class T>
void apply_function(Fn fn, const Chunk<T>& chunk) {
  // clang-format off
  if constexpr (Ordered<T>) {
    switch (fn) {
      case Fn::floor_div: return chunk.binary(floored_quotient<T>);
      case Fn::fmod: return chunk.binary(truncated_remainder<T>);
      case Fn::floor_mod: return chunk.binary(floored_remainder<T>);
      case Fn::max: return chunk.template vectorised<maximum<T>>();
      case Fn::min: return chunk.template vectorised<minimum<T>>();
      case Fn::less: return chunk.binary(std::less<T>());
      case Fn::less_equal: return chunk.binary(std::less_equal<T>());
      default: break;
    }
  }
  switch (fn) {
    case Fn::neg: return chunk.unary(negated<T>);
    case Fn::add: return chunk.template vectorised<plus<T>>();
    case Fn::sub: return chunk.template vectorised<minus<T>>();
    case Fn::mul: return chunk.template vectorised<times<T>>();
    case Fn::div: return chunk.template vectorised<quotient<T>>();
    case Fn::pow: return chunk.binary(power<T>);
    case Fn::equal: return chunk.binary(std::equal_to<T>());
    case Fn::not_equal: return chunk.binary(std::not_equal_to<T>());
    case Fn::select:
      for (int64_t i = 0; i < chunk.count; ++i) {
        chunk.out[i] = chunk.in[chunk.in[0][i] != T(0) ? 1 : 2][i];
      }
      return;
    default: return apply_special(fn, chunk);
  }
  // clang-format on
}

bool divides(Fn fn) {
  return fn == Fn::div || fn == Fn::floor_div || fn == Fn::fmod || fn == Fn::floor_mod;
}

template <class T>
void apply_to_chunk(Fn fn, const Chunk<T>& chunk, const Call& call) {
  if constexpr (std::integral<T>) {
    if (fn == Fn::bit_not && call.dtype == boolean) return chunk.unary(std::logical_not<T>());
    if (divides(fn) && std::count(chunk.in[1], chunk.in[1] + chunk.count, T(0)) > 0) {
      refuse_division_by_zero(call.origin);
    }
  }
  apply_function(fn, chunk);
}

template <class T>
void apply_to_tensors(Fn fn, const Call& call, const Tensor& out) {
  const std::span<const Tensor> operands = call.operands;
  std::array<Dims, 3> strides;
  strides.fill(Dims::filled(call.shape.size(), 0));
  for (size_t i = 0; i < operands.size(); ++i) {
    strides[i] = broadcast_strides(operands[i].shape(), operands[i].strides(), call.shape);
  }
  T buffers[4][chunk_length];
  int64_t written = 0;
  for_each_row<3>(call.shape, strides, [&](auto offsets, int64_t length, auto steps) {
    Chunk<T> chunk{.out = buffers[3]};
    for (int64_t at = 0; at < length; at += chunk_length) {
      chunk.count = std::min(chunk_length, length - at);
      for (size_t i = 0; i < operands.size(); ++i) {
        if (at > 0 && steps[i] == 0) continue;  // The repeated element is in its buffer already.
        const int64_t offset = offsets[i] + at * steps[i];
        chunk.in[i] = load(operands[i], offset, steps[i], chunk.count, buffers[i]);
      }
      apply_to_chunk(fn, chunk, call);
      store(chunk.out, chunk.count, out, written);
      written += chunk.count;
    }
  });
}

}  // namespace

Tensor compute(const op::Elementwise& op, const Call& call) {
  Tensor out = call.empty_result();
  with_compute_type(call.operands.back().dtype(),
                    [&]<class T>(T) { apply_to_tensors<T>(op.fn, call, out); });
  return out;
}

}  // namespace fusee::detail::eval
