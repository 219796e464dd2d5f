#pragma once

#include "ir/graph.h"

namespace fusee::detail {

// Where a value's elements lie, counted in elements from the start of some memory.
struct Strided {
  Dims shape;
  Dims strides;
  int64_t offset = 0;
};

// Where the result of a view node lies in its operand's memory. There is no answer for a reshape
// that needs the operand made dense first.
std::optional<Strided> apply_view(const Node& view, const Strided& operand, Bindings symbols);

// The same for a part of the operand, and the part of the result that has this shape.
std::optional<Strided> apply_view(const Node& view, const Dims& shape, const Strided& operand,
                                  Bindings symbols);

}  // namespace fusee::detail
