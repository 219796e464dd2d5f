#pragma once

#include <cstdint>
#include <iterator>

#include "fusee/tensor.h"

namespace fusee::detail::fuzz {

// Choices that follow from a seed, so that a finding repeats.
class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(seed) {}

  uint64_t bits();
  int64_t below(uint64_t count) { return static_cast<int64_t>(bits() % count); }
  bool one_in(uint64_t count) { return below(count) == 0; }
  const auto& pick(const auto& items) { return std::data(items)[below(std::size(items))]; }

  // A size that a kernel may treat apart: tiny, or beside a vector's or a tile's width.
  int64_t size();

  // A number beside a limit of some integer type.
  int64_t edge();

  // Mostly numbers that serve as indices, and sometimes edges, or any bits at all.
  Tensor tensor(DType dtype, const Dims& shape);

 private:
  uint64_t seed_;
  uint64_t throws_ = 0;
};

}  // namespace fusee::detail::fuzz
