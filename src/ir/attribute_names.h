#pragma once

// The spelling of each enumerated attribute in the text form, in the order of its enumerators.

#include <array>

#include "ir/ops.h"

namespace fusee::detail {

constexpr auto spellings(Reduction) {
  return std::to_array<std::string_view>({"sum", "product", "max", "min", "argmax", "argmin"});
}

constexpr auto spellings(Combine) {
  return std::to_array<std::string_view>({"replace", "add", "multiply", "max", "min"});
}

constexpr auto spellings(Fourier) {
  return std::to_array<std::string_view>({"forward", "backward", "from_real", "to_real"});
}

constexpr auto spellings(Routine) {
  return std::to_array<std::string_view>(
      {"cholesky", "lu", "unswap", "solve_lower", "qr", "reflect", "eigh", "svd", "exp"});
}

template <class T>
concept Spelled = requires(T value) { spellings(value); };

}  // namespace fusee::detail
