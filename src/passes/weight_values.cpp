#include "passes/weight_values.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/element.h"

namespace fusee::detail {
namespace {

// The same elements in the order in which they lie, which spares a transposed weight a copy.
Tensor in_memory_order(const Tensor& values) {
  Dims order = Dims::filled(values.rank(), 0), shape, strides;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int64_t axis) { return values.strides()[axis]; });
  for (const int64_t axis : order) {
    shape.push_back(values.shape()[axis]);
    strides.push_back(values.strides()[axis]);
  }
  return Tensor(values.dtype(), shape, strides, values.data(), values.owner()).dense();
}

// Without their signs, floats are ordered as their bits are, and a loop over those vectorises.
template <class Bits>
Magnitudes float_magnitudes(const Tensor& dense) {
  constexpr int kLanes = 16;
  constexpr Bits kAll = std::numeric_limits<Bits>::max();
  Bits least[kLanes], most[kLanes] = {};
  std::ranges::fill(least, kAll);
  const auto note = [&](int lane, int64_t at, const std::byte* data) {
    Bits bits = 0;
    std::memcpy(&bits, data + at * sizeof(Bits), sizeof(Bits));
    bits &= kAll;
    most[lane] = std::max(most[lane], bits);
    least[lane] = std::min<Bits>(least[lane], (bits - 1) & kAll);  // Zero wraps to the top.
  };
  const auto* data = dense.data<std::byte>();
  const int64_t count = dense.numel();
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) note(lane, at + lane, data);
  }
  for (; at < count; ++at) note(0, at, data);
  if (std::ranges::max(most) == 0) return {};
  Bits ends[] = {static_cast<Bits>(std::ranges::min(least) + 1), std::ranges::max(most)};
  const Tensor both(dense.dtype(), {2}, {1}, ends);
  return {read_element<double>(both, 0), read_element<double>(both, 1)};
}

}  // namespace

Magnitudes magnitudes_of(const Tensor& values) {
  const Tensor dense = in_memory_order(values);
  if (values.dtype() == f64) return float_magnitudes<int64_t>(dense);
  return values.dtype() == f32 ? float_magnitudes<int32_t>(dense)
                               : float_magnitudes<int16_t>(dense);
}

bool is_fixed_point(const Tensor& values, double largest) {
  if (!(largest > 0 && largest < 0x1p24)) return false;
  const double unit = std::min(std::ldexp(1, std::ilogb(largest) - 11), 1.0);
  const Tensor dense = in_memory_order(values);
  for (int64_t i = 0, count = dense.numel(); i < count; ++i) {
    const double multiple = read_element<double>(dense, i) / unit;
    if (multiple != std::trunc(multiple)) return false;
  }
  return true;
}

}  // namespace fusee::detail
