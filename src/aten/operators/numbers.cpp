// Python's arithmetic on floats that are known only at a call.
#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

const Family family([](Table& table) {
  const auto add = [&](std::string_view name, Table::Lowering lower) {
    table.add(cat("number.", name), std::move(lower), Returns::number);
  };
  add("float", [](const Call& call) { return call["a"].as(f64); });
  for (Fn fn : {Fn::neg, Fn::sqrt, Fn::abs}) {
    add(describe(fn).name, [fn](const Call& call) { return apply(fn, call["a"].as(f64)); });
  }
  for (Fn fn : {Fn::add, Fn::sub, Fn::mul, Fn::div, Fn::pow, Fn::min, Fn::max, Fn::equal,
                Fn::not_equal, Fn::less, Fn::less_equal}) {
    add(fn == Fn::div ? "truediv" : describe(fn).name,
        [fn](const Call& call) { return apply(fn, call["a"].as(f64), call["b"].as(f64)); });
  }
  add("greater", [](const Call& call) { return call["a"].as(f64) > call["b"].as(f64); });
  add("greater_equal", [](const Call& call) { return call["a"].as(f64) >= call["b"].as(f64); });
  add("and", [](const Call& call) { return call["a"].as(boolean) & call["b"].as(boolean); });
  add("or", [](const Call& call) { return call["a"].as(boolean) | call["b"].as(boolean); });
});

}  // namespace
}  // namespace fusee::detail::aten
