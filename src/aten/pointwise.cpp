#include "aten/pointwise.h"

namespace fusee::detail::aten {

Value pointwise(const Call& call, size_t count, Promotion promotion,
                const std::function<Value(std::span<const Value>)>& formula) {
  std::vector<Operand> operands;
  for (size_t i = 0; i < count; ++i) operands.push_back(call.at(i).operand());
  DType dtype = result_type(operands);
  const bool float_by_default = std::ranges::none_of(operands, [](const Operand& operand) {
    return !operand.is_number && inexact(operand.value.dtype()) == operand.value.dtype();
  });
  if (float_by_default &&
      (dtype == f32 || (promotion == Promotion::to_float && !is_complex(dtype)))) {
    dtype = call.default_float();
  }
  std::vector<Value> values;
  for (const Operand& operand : operands) {
    values.push_back(promotion == Promotion::to_bool ? convert(operand.value, dtype)
                                                     : for_arithmetic(operand, dtype));
  }
  return convert(formula(values), promotion == Promotion::to_bool ? boolean : dtype);
}

Table::Lowering unary(Promotion promotion, std::function<Value(Value)> formula) {
  return [=](const Call& call) {
    return pointwise(call, 1, promotion, [&](auto x) { return formula(x[0]); });
  };
}

Table::Lowering binary(Promotion promotion, std::function<Value(Value, Value)> formula) {
  return [=](const Call& call) {
    return pointwise(call, 2, promotion, [&](auto x) { return formula(x[0], x[1]); });
  };
}

Table::Lowering unary(Promotion promotion, Fn fn) {
  return unary(promotion, [fn](Value x) { return apply(fn, x); });
}

Table::Lowering binary(Promotion promotion, Fn fn) {
  return binary(promotion, [fn](Value a, Value b) { return apply(fn, a, b); });
}

Value scaled_by(const Call& call, std::string_view name, Value value) {
  if (!call.has(name) || call[name].known() == 1) return value;
  return value * call[name].as(value.dtype());
}

}  // namespace fusee::detail::aten
