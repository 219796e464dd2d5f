#include "backends/cpu/attention/kernels/rotary.h"

#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

void rotate(const RotaryRows& rows) {
  const RotaryRows r = rows;
  for (int64_t row = 0; row < r.rows; ++row) {
    const auto pair = [&](int64_t i, auto get, auto put) {
      const auto at = [&](const RotaryOperand& operand, int64_t column) {
        return get(operand.first + row * operand.step + column);
      };
      const int64_t j = r.half + i;
      float* out = r.out + row * 2 * r.half;
      put(out + i, at(r.x, i) * at(r.cos, i) - at(r.front, i) * at(r.sin, i));
      put(out + j, at(r.x, j) * at(r.cos, j) + at(r.back, i) * at(r.sin, j));
    };
    int64_t i = 0;
    for (; i + kLanes <= r.half; i += kLanes) {
      pair(i, [](const float* p) { return load(p); }, [](float* p, Vec v) { store(p, v); });
    }
    if (const int n = static_cast<int>(r.half - i); n > 0) {
      pair(
          i, [n](const float* p) { return load_first(p, n); },
          [n](float* p, Vec v) { store_first(p, v, n); });
    }
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const RotaryKernels& kernel_table<RotaryKernels, FUSEE_TARGET::kIsa>() {
  static constexpr RotaryKernels kTable{.rotate = FUSEE_TARGET::rotate};
  return kTable;
}

}  // namespace fusee::detail::cpu
