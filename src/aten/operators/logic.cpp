// Comparisons, bit operations and choices.
#include <array>

#include "aten/fill_value.h"
#include "aten/pointwise.h"

namespace fusee::detail::aten {
namespace {

using enum Promotion;

Table::Lowering logical(Fn fn) {
  return
      [fn](const Call& call) { return apply(fn, call.at(0).as(boolean), call.at(1).as(boolean)); };
}

const Family family([](Table& table) {
  table.add("eq", binary(to_bool, Fn::equal));
  table.add("ne not_equal", binary(to_bool, Fn::not_equal));
  table.add("lt less", binary(to_bool, Fn::less));
  table.add("le less_equal", binary(to_bool, Fn::less_equal));
  table.add("gt greater", binary(to_bool, [](Value a, Value b) { return a > b; }));
  table.add("ge greater_equal", binary(to_bool, [](Value a, Value b) { return a >= b; }));
  table.add("isnan", unary(to_bool, [](Value x) { return apply(Fn::not_equal, x, x); }));

  table.add("bitwise_not", unary(usual, Fn::bit_not));
  table.add("bitwise_and __and__", binary(usual, Fn::bit_and));
  table.add("bitwise_or __or__", binary(usual, Fn::bit_or));
  table.add("bitwise_xor __xor__", binary(usual, Fn::bit_xor));
  table.add("bitwise_left_shift __lshift__", binary(usual, Fn::shift_left));
  table.add("bitwise_right_shift __rshift__", binary(usual, Fn::shift_right));
  table.add("logical_not", [](const Call& call) { return ~call.at(0).as(boolean); });
  table.add("logical_and", logical(Fn::bit_and));
  table.add("logical_or", logical(Fn::bit_or));
  table.add("logical_xor", logical(Fn::bit_xor));

  table.add("where.self where.ScalarSelf where.ScalarOther where.Scalar where.self_out",
            [](const Call& call) {
              const std::array choices = {call["self"].operand(), call["other"].operand()};
              const DType dtype = result_type(choices);
              return select(call["condition"].as(boolean), convert(choices[0].value, dtype),
                            convert(choices[1].value, dtype));
            });
  table.add("masked_fill", [](const Call& call) {
    const Value x = call.self();
    return select(call["mask"].tensor(), partial_fill_value(call["value"], x.dtype()), x);
  });
  for (const bool upper : {false, true}) {
    table.add(upper ? "triu" : "tril", [upper](const Call& call) {
      const Value x = call.self();
      const Value above = positions(x, x.rank() - 1) - positions(x, x.rank() - 2);
      const Value diagonal = call["diagonal"].as(i64);
      return select(upper ? above >= diagonal : above <= diagonal, x, scalar_like(x, 0));
    });
  }
});

}  // namespace
}  // namespace fusee::detail::aten
