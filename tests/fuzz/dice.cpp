#include "fuzz/dice.h"

#include <cstring>

#include "eval/conversion.h"
#include "eval/random.h"

namespace fusee::detail::fuzz {

uint64_t Dice::bits() { return eval::random_bits(seed_, throws_++); }

int64_t Dice::size() {
  if (one_in(2)) return below(6);
  return one_in(2) ? below(40) : (int64_t{8} << below(7)) + below(3) - 1;
}

int64_t Dice::edge() {
  constexpr int powers[] = {0, 7, 8, 15, 16, 24, 28, 30, 31, 31, 32, 32, 40, 47, 61, 62, 63, 63};
  const uint64_t magnitude = (uint64_t{1} << (one_in(4) ? below(64) : pick(powers))) + below(3) - 1;
  return static_cast<int64_t>(one_in(5) ? -magnitude : magnitude);
}

Tensor Dice::tensor(DType dtype, const Dims& shape) {
  // A short pattern is repeated, or making arguments would take longer than the call.
  constexpr int64_t period = 61;
  const int64_t spread = one_in(2) ? 1 + below(3) : 1 + size();
  const int64_t lowest = one_in(is_integer(dtype) ? 6 : 2) ? -spread / 2 : 0;
  const bool wild = one_in(8);
  Tensor pattern = Tensor::empty(i64, {period});
  for (int64_t& element : std::span(pattern.data<int64_t>(), period)) {
    element = wild && one_in(3) ? edge() : lowest + below(spread);
  }
  pattern = eval::converted(pattern, dtype);
  if (wild && dtype >= f16) {
    for (uint8_t& byte : std::span(pattern.data<uint8_t>(), pattern.bytes())) {
      byte = one_in(2) ? 0xff : static_cast<uint8_t>(bits());
    }
  }
  Tensor result = Tensor::empty(dtype, shape);
  for (int64_t at = 0, end = result.bytes(), step = pattern.bytes(); at < end; at += step) {
    std::memcpy(result.data<std::byte>() + at, pattern.data(), std::min(step, end - at));
  }
  return result;
}

}  // namespace fusee::detail::fuzz
