#include "eval/random.h"

#include <limits>

#include "eval/families.h"

namespace fusee::detail::eval {
namespace {

template <class T>
void fill(uint64_t seed, T* out, int64_t first, int64_t end) {
  for (int64_t i = first; i < end; ++i) {
    const uint64_t bits = random_bits(seed, i);
    if constexpr (std::is_floating_point_v<T>) {
      // No more bits than the type holds exactly, or the largest values would round up to 1.
      constexpr int digits = std::numeric_limits<T>::digits;
      constexpr T unit = T{1} / static_cast<T>(int64_t{1} << digits);
      out[i] = static_cast<T>(static_cast<int64_t>(bits >> (64 - digits))) * unit;
    } else {
      out[i] = bits;
    }
  }
}

}  // namespace

void fill_random(DType dtype, uint64_t seed, void* out, int64_t first, int64_t end) {
  if (dtype == f32) return fill(seed, static_cast<float*>(out), first, end);
  if (dtype == f64) return fill(seed, static_cast<double*>(out), first, end);
  fill(seed, static_cast<uint64_t*>(out), first, end);
}

Tensor compute(const op::Random& op, const Call& call) {
  Tensor out = call.empty_result();
  fill_random(op.dtype, *call.operands[0].data<uint64_t>(), out.data(), 0, out.numel());
  return out;
}

}  // namespace fusee::detail::eval
