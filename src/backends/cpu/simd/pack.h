// Several vectors treated as one. A polynomial is one long chain of dependent instructions, and a
// core only keeps its pipes full if the chains of several vectors are interleaved in the code.
#pragma once

#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

#ifdef FUSEE_TARGET_EMULATED
inline constexpr int kInterleave = 1;
#else
inline constexpr int kInterleave = kIsa == Isa::baseline ? 2 : 4;
#endif

template <class T, int n>
struct Pack {
  T parts[n];
};

template <int n>
using Vecs = Pack<Vec, n>;

// Wherever a function takes a pack, its other operands may be single vectors or numbers.
template <class T, int n>
FUSEE_INLINE T part(const Pack<T, n>& pack, int i) {
  return pack.parts[i];
}
FUSEE_INLINE Vec part(Vec a, int) { return a; }
FUSEE_INLINE Vec part(float a, int) { return broadcast(a); }
FUSEE_INLINE IVec part(int32_t a, int) { return broadcast_int(a); }

template <class T>
inline constexpr int kParts = 0;
template <class T, int n>
inline constexpr int kParts<Pack<T, n>> = n;

// Macros, because a set of overloads cannot be a template's argument.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FUSEE_EACH_PART(...)                                       \
  {                                                                \
    int i = 0;                                                     \
    Pack<decltype(__VA_ARGS__), n> result;                         \
    FUSEE_UNROLL for (; i < n; ++i) result.parts[i] = __VA_ARGS__; \
    return result;                                                 \
  }
#define FUSEE_LIFT(name)                             \
  template <class... Ts, int n = (kParts<Ts> | ...)> \
    requires(n > 0)                                  \
  FUSEE_INLINE auto name(const Ts&... operands) FUSEE_EACH_PART(name(part(operands, i)...))
#define FUSEE_LIFT_OPERATOR(op)                              \
  template <class A, class B, int n = kParts<A> | kParts<B>> \
    requires(n > 0)                                          \
  FUSEE_INLINE auto operator op(const A& a, const B& b) FUSEE_EACH_PART(part(a, i) op part(b, i))
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
FUSEE_LIFT(fma) FUSEE_LIFT(fnma) FUSEE_LIFT(min) FUSEE_LIFT(max) FUSEE_LIFT(abs) FUSEE_LIFT(sqrt)
FUSEE_LIFT(round) FUSEE_LIFT(floor) FUSEE_LIFT(copysign) FUSEE_LIFT(select) FUSEE_LIFT(is_nan)
FUSEE_LIFT(bits) FUSEE_LIFT(from_bits) FUSEE_LIFT(to_int) FUSEE_LIFT(to_float)
FUSEE_LIFT_OPERATOR(+) FUSEE_LIFT_OPERATOR(-) FUSEE_LIFT_OPERATOR(*) FUSEE_LIFT_OPERATOR(/)
FUSEE_LIFT_OPERATOR(&) FUSEE_LIFT_OPERATOR(|) FUSEE_LIFT_OPERATOR(^)
FUSEE_LIFT_OPERATOR(<) FUSEE_LIFT_OPERATOR(<=)

template <int n>
FUSEE_INLINE auto operator-(const Vecs<n>& a) FUSEE_EACH_PART(-a.parts[i])
// Not an operator, since C++20 wants `==` to give a bool.
template <int n, class B>
FUSEE_INLINE auto equals(const Vecs<n>& a, const B& b) FUSEE_EACH_PART(a.parts[i] == part(b, i))
template <int count, int n>
FUSEE_INLINE auto shift_left(const Pack<IVec, n>& a) FUSEE_EACH_PART(shift_left<count>(a.parts[i]))
template <int count, int n>
FUSEE_INLINE auto shift_right(const Pack<IVec, n>& a) FUSEE_EACH_PART(shift_right<count>(a.parts[i]))
template <int n>
FUSEE_INLINE auto load_pack(const float* p) FUSEE_EACH_PART(load(p + i * kLanes))
// clang-format on

#undef FUSEE_LIFT_OPERATOR
#undef FUSEE_LIFT
#undef FUSEE_EACH_PART

                    template <int n>
                    FUSEE_INLINE void store(float* p, const Vecs<n>& a) {
  FUSEE_UNROLL
  for (int i = 0; i < n; ++i) store(p + i * kLanes, a.parts[i]);
}

template <int n>
FUSEE_INLINE bool any(const Pack<Mask, n>& mask) {
  Mask merged = mask.parts[0];
  FUSEE_UNROLL
  for (int i = 1; i < n; ++i) merged = merged | mask.parts[i];
  return any(merged);
}

template <int n>
FUSEE_INLINE Vec sum_of_parts(const Vecs<n>& a) {
  Vec sum = a.parts[0];
  FUSEE_UNROLL
  for (int i = 1; i < n; ++i) sum = sum + a.parts[i];
  return sum;
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
