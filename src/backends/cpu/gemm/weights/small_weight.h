// Recognises a constant operand that is small numbers, widened and scaled.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/gemm/kernels/quantised.h"
#include "ir/graph.h"

namespace fusee::detail::cpu {

// Some neighbouring columns of a product, or filters of a convolution. Passes may have joined
// several such parts and folded further scales into them.
struct WeightPart {
  ValueId codes;  // Constant, and of the small dtype.
  int axis;       // Of the codes, along which the columns run.
  int64_t columns;
  std::optional<ValueId> block_scales;  // For int4.
};

// A constant with one element for each of some columns, or one for them all.
struct ColumnScale {
  ValueId value;
  int64_t first;
  int64_t columns;
};

struct SmallWeight {
  WeightFormat format = WeightFormat::int8;
  int64_t columns = 0;
  std::vector<WeightPart> parts;
  std::vector<ColumnScale> scales;
  // Whether `precision` made every part, which lets a matrix unit round the activations its own
  // way.
  bool allows_rounding = false;
};

// `value` is a float32 constant, whose columns or filters run along `axis`.
std::optional<SmallWeight> find_small_weight(const Graph& graph, ValueId value, int axis);

}  // namespace fusee::detail::cpu
