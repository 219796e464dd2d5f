#include "backends/cpu/linalg/kernels/reflections.h"

#include "backends/cpu/simd/pack.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

template <int updates, bool dots, bool gathers>
float pass(const RowPass& given) {
  constexpr int n = kRunUnit / kLanes;
  const RowPass r = given;
  Vecs<n> products{};
  for (int64_t i = r.begin; i < r.end; i += kRunUnit) {
    Vecs<n> row = load_pack<n>(r.row + i);
    if constexpr (updates > 0) row = fnma(r.p, load_pack<n>(r.x + i), row);
    if constexpr (updates > 1) row = fnma(r.q, load_pack<n>(r.y + i), row);
    if constexpr (updates > 0) store(r.row + i, row);
    if constexpr (dots) products = fma(row, load_pack<n>(r.v + i), products);
    if constexpr (gathers) store(r.sums + i, fma(r.w, row, load_pack<n>(r.sums + i)));
  }
  return dots ? reduce_sum(sum_of_parts(products)) : 0;
}

// A strip of columns takes all the rotations while it is in the cache. Most rotations start at the
// row where the one before ended, so that row stays in registers.
void rotate(FloatMatrix a, const RowRotation* rotations, int64_t count) {
  constexpr int n = kStrideUnit / kLanes;
  for (float* strip = a.data; count > 0 && strip < a.data + a.columns; strip += kStrideUnit) {
    float* held = strip + rotations[0].a * a.stride;
    Vecs<n> first = load_pack<n>(held);
    for (int64_t i = 0; i < count; ++i) {
      const RowRotation r = rotations[i];
      if (float* wanted = strip + r.a * a.stride; wanted != held) {
        store(held, first);
        first = load_pack<n>(held = wanted);
      }
      float* next = strip + r.b * a.stride;
      const Vecs<n> second = load_pack<n>(next);
      store(held, fma(r.c, first, r.s * second));
      first = fnma(r.s, first, r.c * second);
      held = next;
    }
    store(held, first);
  }
}

constexpr ReflectionKernels kTable{.dot = pass<0, true, false>,
                                   .update = pass<1, false, false>,
                                   .update_dot = pass<1, true, false>,
                                   .update_gather = pass<1, false, true>,
                                   .update2_dot = pass<2, true, false>,
                                   .update2_dot_gather = pass<2, true, true>,
                                   .rotate = rotate};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const ReflectionKernels& kernel_table<ReflectionKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
