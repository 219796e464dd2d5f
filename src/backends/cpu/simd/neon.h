// The vector type on AArch64's NEON. vec.h says what each function means.
#pragma once

#include <arm_neon.h>

namespace fusee::detail::cpu::FUSEE_TARGET {

inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 32;

struct Vec {
  float32x4_t raw;
};
struct IVec {
  uint32x4_t raw;  // Unsigned, as GCC takes the signed sums for ones that never wrap.
};
struct Mask {
  uint32x4_t raw;
};

FUSEE_INLINE Vec broadcast(float x) { return {vdupq_n_f32(x)}; }
FUSEE_INLINE Vec load(const float* p) { return {vld1q_f32(p)}; }
FUSEE_INLINE void store(float* p, Vec a) { vst1q_f32(p, a.raw); }
FUSEE_INLINE Mask first_lanes(int n) { return {vcltq_s32(int32x4_t{0, 1, 2, 3}, vdupq_n_s32(n))}; }
FUSEE_INLINE Vec load_first(const float* p, int n) {
  if (n == kLanes) return load(p);
  float32x4_t a = vdupq_n_f32(0);
  if (n > 0) a = vld1q_lane_f32(p, a, 0);
  if (n > 1) a = vld1q_lane_f32(p + 1, a, 1);
  if (n > 2) a = vld1q_lane_f32(p + 2, a, 2);
  return {a};
}
FUSEE_INLINE void store_first(float* p, Vec a, int n) {
  if (n == kLanes) {
    store(p, a);
    return;
  }
  if (n > 0) vst1q_lane_f32(p, a.raw, 0);
  if (n > 1) vst1q_lane_f32(p + 1, a.raw, 1);
  if (n > 2) vst1q_lane_f32(p + 2, a.raw, 2);
}

FUSEE_INLINE Vec operator+(Vec a, Vec b) { return {vaddq_f32(a.raw, b.raw)}; }
FUSEE_INLINE Vec operator-(Vec a, Vec b) { return {vsubq_f32(a.raw, b.raw)}; }
FUSEE_INLINE Vec operator*(Vec a, Vec b) { return {vmulq_f32(a.raw, b.raw)}; }
FUSEE_INLINE Vec operator/(Vec a, Vec b) { return {vdivq_f32(a.raw, b.raw)}; }
FUSEE_INLINE Vec fma(Vec a, Vec b, Vec c) { return {vfmaq_f32(c.raw, a.raw, b.raw)}; }
// Given the intrinsic, GCC moves sums between registers and spills some from a full register tile.
FUSEE_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
  asm volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
}
FUSEE_INLINE Vec fnma(Vec a, Vec b, Vec c) { return {vfmsq_f32(c.raw, a.raw, b.raw)}; }
// NEON's own minimum and maximum give a NaN if either operand is one, or else never.
FUSEE_INLINE Vec min(Vec a, Vec b) { return {vbslq_f32(vcltq_f32(a.raw, b.raw), a.raw, b.raw)}; }
FUSEE_INLINE Vec max(Vec a, Vec b) { return {vbslq_f32(vcgtq_f32(a.raw, b.raw), a.raw, b.raw)}; }
FUSEE_INLINE Vec sqrt(Vec a) { return {vsqrtq_f32(a.raw)}; }
FUSEE_INLINE Vec round(Vec a) { return {vrndnq_f32(a.raw)}; }
FUSEE_INLINE Vec floor(Vec a) { return {vrndmq_f32(a.raw)}; }

FUSEE_INLINE Mask operator<(Vec a, Vec b) { return {vcltq_f32(a.raw, b.raw)}; }
FUSEE_INLINE Mask operator<=(Vec a, Vec b) { return {vcleq_f32(a.raw, b.raw)}; }
FUSEE_INLINE Mask operator==(Vec a, Vec b) { return {vceqq_f32(a.raw, b.raw)}; }
FUSEE_INLINE Mask operator!=(Vec a, Vec b) { return {vmvnq_u32((a == b).raw)}; }
FUSEE_INLINE Mask operator&(Mask a, Mask b) { return {vandq_u32(a.raw, b.raw)}; }
FUSEE_INLINE Mask operator|(Mask a, Mask b) { return {vorrq_u32(a.raw, b.raw)}; }
FUSEE_INLINE bool any(Mask m) { return vmaxvq_u32(m.raw) != 0; }
FUSEE_INLINE Vec select(Mask m, Vec a, Vec b) { return {vbslq_f32(m.raw, a.raw, b.raw)}; }

FUSEE_INLINE IVec broadcast_int(int32_t x) { return {vreinterpretq_u32_s32(vdupq_n_s32(x))}; }
FUSEE_INLINE IVec bits(Vec a) { return {vreinterpretq_u32_f32(a.raw)}; }
FUSEE_INLINE Vec from_bits(IVec a) { return {vreinterpretq_f32_u32(a.raw)}; }
FUSEE_INLINE IVec to_int(Vec a) { return {vreinterpretq_u32_s32(vcvtnq_s32_f32(a.raw))}; }
FUSEE_INLINE Vec to_float(IVec a) { return {vcvtq_f32_s32(vreinterpretq_s32_u32(a.raw))}; }
FUSEE_INLINE IVec operator+(IVec a, IVec b) { return {vaddq_u32(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator-(IVec a, IVec b) { return {vsubq_u32(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator&(IVec a, IVec b) { return {vandq_u32(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator|(IVec a, IVec b) { return {vorrq_u32(a.raw, b.raw)}; }
FUSEE_INLINE IVec operator^(IVec a, IVec b) { return {veorq_u32(a.raw, b.raw)}; }
template <int n>
FUSEE_INLINE IVec shift_left(IVec a) {
  return {vshlq_n_u32(a.raw, n)};
}
template <int n>
FUSEE_INLINE IVec shift_right(IVec a) {
  return {vreinterpretq_u32_s32(vshrq_n_s32(vreinterpretq_s32_u32(a.raw), n))};
}

FUSEE_INLINE float reduce_sum(Vec a) { return vaddvq_f32(a.raw); }
FUSEE_INLINE float reduce_max(Vec a) { return vmaxvq_f32(a.raw); }

FUSEE_INLINE void transpose(Vec (&rows)[kLanes]) {
  const float32x4_t a = vzip1q_f32(rows[0].raw, rows[2].raw);
  const float32x4_t b = vzip2q_f32(rows[0].raw, rows[2].raw);
  const float32x4_t c = vzip1q_f32(rows[1].raw, rows[3].raw);
  const float32x4_t d = vzip2q_f32(rows[1].raw, rows[3].raw);
  rows[0].raw = vzip1q_f32(a, c);
  rows[1].raw = vzip2q_f32(a, c);
  rows[2].raw = vzip1q_f32(b, d);
  rows[3].raw = vzip2q_f32(b, d);
}

}  // namespace fusee::detail::cpu::FUSEE_TARGET
