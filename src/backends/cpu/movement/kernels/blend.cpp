#include "backends/cpu/movement/kernels/blend.h"

#include "backends/cpu/simd/pack.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

// Calls `add(index, weight)` for each tap of a position that counts.
template <class Add>
FUSEE_INLINE void for_each_tap(const BlendBlock& b, int64_t position, Add add) {
  const int64_t* index = b.indices + position;
  const float* weight = b.weights + position * b.weight_step;
  for (int64_t tap = b.taps; tap > 0;
       --tap, index += b.index_tap_step, weight += b.weight_tap_step) {
    if (static_cast<uint64_t>(*index) < static_cast<uint64_t>(b.length)) add(*index, *weight);
  }
}

// Rows of one element: several planes share the reading of each tap. With `adds`, the sums start
// from what the result holds.
template <int planes, bool adds>
void add_taps(const BlendBlock& block, int64_t first_plane) {
  const BlendBlock b = block;
  const float* in = b.in + first_plane * b.length;
  float* out = b.out + first_plane * b.out_plane_step;
  for (int64_t position = 0; position < b.positions; ++position) {
    float sums[planes];
    FUSEE_UNROLL
    for (int i = 0; i < planes; ++i) sums[i] = adds ? out[i * b.out_plane_step + position] : 0;
    for_each_tap(b, position, [&](int64_t index, float weight) {
      FUSEE_UNROLL
      for (int i = 0; i < planes; ++i) sums[i] += weight * in[i * b.length + index];
    });
    FUSEE_UNROLL
    for (int i = 0; i < planes; ++i) out[i * b.out_plane_step + position] = sums[i];
  }
}

// Each tap is two streams of memory, which often fall in the same sets of the cache. So long rows
// of taps go a few at a time.
template <int planes>
void blend_elements(const BlendBlock& b, int64_t first_plane) {
  const int64_t most = b.index_tap_step < 512 ? b.taps : 4;
  BlendBlock some = b;
  some.taps = b.taps < most ? b.taps : most;
  add_taps<planes, false>(some, first_plane);
  for (int64_t done = most; done < b.taps; done += most) {
    some.indices += most * b.index_tap_step, some.weights += most * b.weight_tap_step;
    some.taps = b.taps - done < most ? b.taps - done : most;
    add_taps<planes, true>(some, first_plane);
  }
}

template <int vectors>
FUSEE_INLINE void blend_vectors(const BlendBlock& b, int64_t position, const float* in,
                                float* out) {
  Vec sums[vectors];
  FUSEE_UNROLL
  for (int i = 0; i < vectors; ++i) sums[i] = zero();
  for_each_tap(b, position, [&](int64_t index, float weight) {
    const float* row = in + index * b.width;
    FUSEE_UNROLL
    for (int i = 0; i < vectors; ++i)
      sums[i] = fma(broadcast(weight), load(row + i * kLanes), sums[i]);
  });
  FUSEE_UNROLL
  for (int i = 0; i < vectors; ++i) store(out + i * kLanes, sums[i]);
}

void blend_rows(const BlendBlock& block, int64_t plane) {
  const BlendBlock b = block;
  const float* in = b.in + plane * b.length * b.width;
  float* out = b.out + plane * b.out_plane_step;
  for (int64_t position = 0; position < b.positions; ++position, out += b.width) {
    int64_t i = 0;
    for (; i + 4 * kLanes <= b.width; i += 4 * kLanes)
      blend_vectors<4>(b, position, in + i, out + i);
    for (; i + kLanes <= b.width; i += kLanes) blend_vectors<1>(b, position, in + i, out + i);
    const auto rest = static_cast<int>(b.width - i);
    if (rest == 0) continue;
    Vec sum = zero();
    for_each_tap(b, position, [&](int64_t index, float weight) {
      sum = fma(broadcast(weight), load_first(in + index * b.width + i, rest), sum);
    });
    store_first(out + i, sum, rest);
  }
}

// With many taps, each has its index and weight in cache lines of their own. So they are collected,
// a few at a time, and not read again for each part of the row.
constexpr int kCollected = 16;

struct Collected {
  const float* rows[kCollected];
  float weights[kCollected];
  int count = 0;

  template <int vectors>
  FUSEE_INLINE void add_vectors(float* out, int64_t at) const {
    Vecs<vectors> sums = load_pack<vectors>(out + at);
    for (int k = 0; k < count; ++k) sums = fma(weights[k], load_pack<vectors>(rows[k] + at), sums);
    store(out + at, sums);
  }

  void add_to(float* out, int64_t width) {
    int64_t i = 0;
    for (; i + 8 * kLanes <= width; i += 8 * kLanes) add_vectors<8>(out, i);
    for (; i + 2 * kLanes <= width; i += 2 * kLanes) add_vectors<2>(out, i);
    for (; i < width; i += kLanes) {
      const int rest = width - i < kLanes ? static_cast<int>(width - i) : kLanes;
      Vec sum = load_first(out + i, rest);
      for (int k = 0; k < count; ++k)
        sum = fma(broadcast(weights[k]), load_first(rows[k] + i, rest), sum);
      store_first(out + i, sum, rest);
    }
    count = 0;
  }
};

void blend_long_sums(const BlendBlock& b, int64_t plane) {
  const float* in = b.in + plane * b.length * b.width;
  float* out = b.out + plane * b.out_plane_step;
  Collected taps;
  for (int64_t position = 0; position < b.positions; ++position, out += b.width) {
    __builtin_memset(out, 0, b.width * sizeof(float));
    for_each_tap(b, position, [&](int64_t index, float weight) {
      taps.rows[taps.count] = in + index * b.width;
      taps.weights[taps.count] = weight;
      if (++taps.count == kCollected) taps.add_to(out, b.width);
    });
    if (taps.count > 0) taps.add_to(out, b.width);
  }
}

void blend(const BlendBlock& b) {
  int64_t plane = 0;
  if (b.width == 1) {
    for (; plane + 4 <= b.planes; plane += 4) blend_elements<4>(b, plane);
    if (b.planes - plane == 3) return blend_elements<3>(b, plane);
    for (; plane < b.planes; ++plane) blend_elements<1>(b, plane);
  }
  const bool is_long = b.taps > kCollected && b.width >= 8 * kLanes;
  for (; plane < b.planes; ++plane) (is_long ? blend_long_sums : blend_rows)(b, plane);
}

bool exceeds_length(const BlendBlock& b) {
  constexpr int kRun = 16;
  const int64_t length = b.length;
  int64_t found[kRun] = {};
  for (int64_t tap = 0; tap < b.taps; ++tap) {
    const int64_t* row = b.indices + tap * b.index_tap_step;
    int64_t i = 0;
    for (; i + kRun <= b.positions; i += kRun) {
      for (int k = 0; k < kRun; ++k) found[k] |= -int64_t{row[i + k] >= length};
    }
    for (; i < b.positions; ++i) found[0] |= -int64_t{row[i] >= length};
  }
  for (int k = 1; k < kRun; ++k) found[0] |= found[k];
  return found[0] != 0;
}

constexpr BlendKernels kTable{blend, exceeds_length};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const BlendKernels& kernel_table<BlendKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
