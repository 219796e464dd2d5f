#pragma once

// Weights as small numbers, and the operators that turn those back into floats.

#include <optional>

#include "ir/builder.h"
#include "precision/precision.h"

namespace fusee::detail {

inline constexpr int64_t int4_group = 32;

// For magnitudes below 2^22, with no call to the library.
template <class T>
T nearest(T x) {
  return (x + 0x1.8p23F) - 0x1.8p23F;
}

// A row is a product's column, a filter, or an entry of a table.
//
//   16 bits  values as the weight's shape, and no scales
//   int8     values as the weight's shape, and a float32 scale for each row
//   int4     values [rows, columns / 2] of uint8, with two neighbours plus 8 in each byte,
//            the first in the low bits; and bfloat16 scales [rows, groups]
struct Codes {
  Tensor values;
  std::optional<Tensor> scales;
};

// `weight` is [rows, ...], of floats. For int4 it is a matrix of whole groups. Gives nothing if an
// element is not finite, or would not be.
std::optional<Codes> encode(const Tensor& weight, Precision precision, int threads);

// The weight as a `dequantise`, of the part of its values and scales that `pick` gives.
Value decode(Graph& graph, const Codes& codes, const std::function<Value(Value)>& pick);

}  // namespace fusee::detail
