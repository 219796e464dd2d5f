#pragma once

// Lowerings of operators that promote their arguments and then work element by element.

#include "aten/table.h"

namespace fusee::detail::aten {

enum class Promotion : uint8_t {
  usual,     // The result has the promoted dtype.
  to_float,  // Integers and bool become the default float dtype first.
  to_bool,   // The arguments are compared in the promoted dtype.
};

// Calls `formula` with the first `count` arguments in the dtype that PyTorch computes in, and
// rounds what it gives to the result's dtype once.
Value pointwise(const Call& call, size_t count, Promotion promotion,
                const std::function<Value(std::span<const Value>)>& formula);

Table::Lowering unary(Promotion promotion, std::function<Value(Value)> formula);
Table::Lowering binary(Promotion promotion, std::function<Value(Value, Value)> formula);
Table::Lowering unary(Promotion promotion, Fn fn);
Table::Lowering binary(Promotion promotion, Fn fn);

// `value` times the argument of this name, if the call has it.
Value scaled_by(const Call& call, std::string_view name, Value value);

}  // namespace fusee::detail::aten
