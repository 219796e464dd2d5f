#include "backends/cpu/kernels/blend.h"

#include "backends/cpu/simd/vec.h"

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

// Rows of one element: several planes share the reading of each tap.
template <int planes>
void blend_elements(const BlendBlock& block, int64_t first_plane) {
  const BlendBlock b = block;
  const float* in = b.in + first_plane * b.length;
  float* out = b.out + first_plane * b.out_plane_step;
  for (int64_t position = 0; position < b.positions; ++position) {
    float sums[planes] = {};
    for_each_tap(b, position, [&](int64_t index, float weight) {
      FUSEE_UNROLL
      for (int i = 0; i < planes; ++i) sums[i] += weight * in[i * b.length + index];
    });
    FUSEE_UNROLL
    for (int i = 0; i < planes; ++i) out[i * b.out_plane_step + position] = sums[i];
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

void blend(const BlendBlock& b) {
  int64_t plane = 0;
  if (b.width == 1) {
    for (; plane + 4 <= b.planes; plane += 4) blend_elements<4>(b, plane);
    for (; plane < b.planes; ++plane) blend_elements<1>(b, plane);
  }
  for (; plane < b.planes; ++plane) blend_rows(b, plane);
}

constexpr BlendKernels kTable{blend};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const BlendKernels& kernel_table<BlendKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
