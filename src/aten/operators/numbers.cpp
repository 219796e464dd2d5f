// Python's arithmetic on floats that are known only at a call.
#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

const Family family([](Table& table) {
  const auto add = [&](std::string_view name, Table::Lowering lower) {
    table.add(cat("number.", name), std::move(lower), Returns::number);
  };
  add("float", [](const Call& call) { return call["a"].as(f64); });
  for (Fn fn : {Fn::neg, Fn::sqrt}) {
    add(describe(fn).name, [fn](const Call& call) { return apply(fn, call["a"].as(f64)); });
  }
  for (Fn fn : {Fn::add, Fn::sub, Fn::mul, Fn::div, Fn::pow}) {
    add(fn == Fn::div ? "truediv" : describe(fn).name,
        [fn](const Call& call) { return apply(fn, call["a"].as(f64), call["b"].as(f64)); });
  }
});

}  // namespace
}  // namespace fusee::detail::aten
