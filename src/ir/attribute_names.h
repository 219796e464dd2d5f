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

constexpr auto spellings(Accuracy) {
  return std::to_array<std::string_view>({"exact", "int16", "bfloat16", "int8"});
}

template <class T>
concept Spelled = requires(T value) { spellings(value); };

// An attribute of such a type is left out of the text where it has its first value.
template <class T>
concept Optional = std::same_as<T, Accuracy>;

}  // namespace fusee::detail
