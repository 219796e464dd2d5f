// The vector type on the compiler's own vectors, for any processor. vec.h says what each function
// means.
#pragma once

namespace fusee::detail::cpu::FUSEE_TARGET {

inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 16;

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

struct Vec {
  Floats raw;
};
struct IVec {
  Words raw;
};
struct Mask {
  Ints raw;
};

FUSEE_INLINE Vec broadcast(float x) { return {Floats{x, x, x, x}}; }
FUSEE_INLINE Vec load(const float* p) {
  Vec a;
  __builtin_memcpy(&a.raw, p, sizeof a.raw);
  return a;
}
FUSEE_INLINE void store(float* p, Vec a) { __builtin_memcpy(p, &a.raw, sizeof a.raw); }
FUSEE_INLINE Mask first_lanes(int n) { return {Ints{0, 1, 2, 3} < n}; }
FUSEE_INLINE Vec load_first(const float* p, int n) {
  if (n == kLanes) return load(p);
  return {Floats{n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0}};
}
FUSEE_INLINE void store_first(float* p, Vec a, int n) {
  if (n == kLanes) {
    store(p, a);
    return;
  }
  if (n > 0) p[0] = a.raw[0];
  if (n > 1) p[1] = a.raw[1];
  if (n > 2) p[2] = a.raw[2];
}

FUSEE_INLINE Vec operator+(Vec a, Vec b) { return {a.raw + b.raw}; }
FUSEE_INLINE Vec operator-(Vec a, Vec b) { return {a.raw - b.raw}; }
FUSEE_INLINE Vec operator*(Vec a, Vec b) { return {a.raw * b.raw}; }
FUSEE_INLINE Vec operator/(Vec a, Vec b) { return {a.raw / b.raw}; }
FUSEE_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
FUSEE_INLINE void accumulate(Vec& sum, Vec a, Vec b) { sum = fma(a, b, sum); }
FUSEE_INLINE Vec fnma(Vec a, Vec b, Vec c) { return c - a * b; }
FUSEE_INLINE Vec min(Vec a, Vec b) { return {a.raw < b.raw ? a.raw : b.raw}; }
FUSEE_INLINE Vec max(Vec a, Vec b) { return {a.raw > b.raw ? a.raw : b.raw}; }
FUSEE_INLINE Vec sqrt(Vec a) {
  return {Floats{__builtin_sqrtf(a.raw[0]), __builtin_sqrtf(a.raw[1]), __builtin_sqrtf(a.raw[2]),
                 __builtin_sqrtf(a.raw[3])}};
}
FUSEE_INLINE Vec round(Vec a) {
  // From 2^23 up every float is whole, so adding that much drops the fraction.
  constexpr float kWhole = 0x1p23F;
  const Words sign = reinterpret_cast<Words>(a.raw) & 0x80000000U;
  const auto magnitude = reinterpret_cast<Floats>(reinterpret_cast<Words>(a.raw) ^ sign);
  const Floats whole = magnitude < kWhole ? (magnitude + kWhole) - kWhole : magnitude;
  return {reinterpret_cast<Floats>(reinterpret_cast<Words>(whole) | sign)};
}
FUSEE_INLINE Vec floor(Vec a) {
  const Floats nearest = round(a).raw;
  return {nearest > a.raw ? nearest - 1.0F : nearest};
}

FUSEE_INLINE Mask operator<(Vec a, Vec b) { return {a.raw < b.raw}; }
FUSEE_INLINE Mask operator<=(Vec a, Vec b) { return {a.raw <= b.raw}; }
FUSEE_INLINE Mask operator==(Vec a, Vec b) { return {a.raw == b.raw}; }
FUSEE_INLINE Mask operator!=(Vec a, Vec b) { return {a.raw != b.raw}; }
FUSEE_INLINE Mask operator&(Mask a, Mask b) { return {a.raw & b.raw}; }
FUSEE_INLINE Mask operator|(Mask a, Mask b) { return {a.raw | b.raw}; }
FUSEE_INLINE bool any(Mask m) { return (m.raw[0] | m.raw[1] | m.raw[2] | m.raw[3]) != 0; }
FUSEE_INLINE Vec select(Mask m, Vec a, Vec b) { return {m.raw ? a.raw : b.raw}; }

FUSEE_INLINE IVec broadcast_int(int32_t x) { return {reinterpret_cast<Words>(Ints{x, x, x, x})}; }
FUSEE_INLINE IVec bits(Vec a) { return {reinterpret_cast<Words>(a.raw)}; }
FUSEE_INLINE Vec from_bits(IVec a) { return {reinterpret_cast<Floats>(a.raw)}; }
FUSEE_INLINE IVec to_int(Vec a) {
  return {reinterpret_cast<Words>(__builtin_convertvector(round(a).raw, Ints))};
}
FUSEE_INLINE Vec to_float(IVec a) {
  return {__builtin_convertvector(reinterpret_cast<Ints>(a.raw), Floats)};
}
FUSEE_INLINE IVec operator+(IVec a, IVec b) { return {a.raw + b.raw}; }
FUSEE_INLINE IVec operator-(IVec a, IVec b) { return {a.raw - b.raw}; }
FUSEE_INLINE IVec operator&(IVec a, IVec b) { return {a.raw & b.raw}; }
FUSEE_INLINE IVec operator|(IVec a, IVec b) { return {a.raw | b.raw}; }
FUSEE_INLINE IVec operator^(IVec a, IVec b) { return {a.raw ^ b.raw}; }
template <int n>
FUSEE_INLINE IVec shift_left(IVec a) {
  return {a.raw << n};
}
template <int n>
FUSEE_INLINE IVec shift_right(IVec a) {
  return {reinterpret_cast<Words>(reinterpret_cast<Ints>(a.raw) >> n)};
}

FUSEE_INLINE float reduce_sum(Vec a) { return (a.raw[0] + a.raw[2]) + (a.raw[1] + a.raw[3]); }
FUSEE_INLINE float reduce_max(Vec a) {
  const Floats pairs = max(a, {__builtin_shufflevector(a.raw, a.raw, 2, 3, 0, 1)}).raw;
  return pairs[0] > pairs[1] ? pairs[0] : pairs[1];
}

FUSEE_INLINE void transpose(Vec (&rows)[kLanes]) {
  const Floats a = __builtin_shufflevector(rows[0].raw, rows[1].raw, 0, 4, 1, 5);
  const Floats b = __builtin_shufflevector(rows[0].raw, rows[1].raw, 2, 6, 3, 7);
  const Floats c = __builtin_shufflevector(rows[2].raw, rows[3].raw, 0, 4, 1, 5);
  const Floats d = __builtin_shufflevector(rows[2].raw, rows[3].raw, 2, 6, 3, 7);
  rows[0].raw = __builtin_shufflevector(a, c, 0, 1, 4, 5);
  rows[1].raw = __builtin_shufflevector(a, c, 2, 3, 6, 7);
  rows[2].raw = __builtin_shufflevector(b, d, 0, 1, 4, 5);
  rows[3].raw = __builtin_shufflevector(b, d, 2, 3, 6, 7);
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
