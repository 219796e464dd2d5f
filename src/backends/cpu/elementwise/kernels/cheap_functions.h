// The float32 functions that take an instruction or two. One of a single operand ignores `b`.
#pragma once

#include "backends/cpu/simd/vec.h"
#include "ir/functions.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

template <Fn fn>
FUSEE_INLINE Vec cheap(Vec a, Vec b) {
  if constexpr (fn == Fn::neg) return -a;
  if constexpr (fn == Fn::abs) return abs(a);
  if constexpr (fn == Fn::floor) return floor(a);
  if constexpr (fn == Fn::ceil) return -floor(-a);
  if constexpr (fn == Fn::round) return round(a);
  if constexpr (fn == Fn::trunc) return copysign(floor(abs(a)), a);
  if constexpr (fn == Fn::sqrt) return sqrt(a);
  if constexpr (fn == Fn::add) return a + b;
  if constexpr (fn == Fn::sub) return a - b;
  if constexpr (fn == Fn::mul) return a * b;
  if constexpr (fn == Fn::div) return a / b;
  if constexpr (fn == Fn::max) return select(is_nan(b), b, max(b, a));
  if constexpr (fn == Fn::min) return select(is_nan(b), b, min(b, a));
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
