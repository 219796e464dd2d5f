#include "backends/cpu/elementwise/idioms.h"

#include "backends/cpu/elementwise/kernels/idiom_rows.h"
#include "core/element.h"

namespace fusee::detail::cpu {
namespace {

// A function of other formulas, a number, or one of the kernel's operands.
struct Formula {
  Formula(Fn fn, std::vector<Formula> parts) : fn(fn), parts(std::move(parts)) {}
  Formula(double number) : number(number) {}  // NOLINT(*-explicit-*)
  static Formula of_operand(int index) {
    Formula formula(0);
    formula.operand = index;
    return formula;
  }

  Fn fn = Fn::add;
  std::vector<Formula> parts;
  double number = 0;
  int operand = -1;
};

Formula operator+(const Formula& a, const Formula& b) { return {Fn::add, {a, b}}; }
Formula operator*(const Formula& a, const Formula& b) { return {Fn::mul, {a, b}}; }
Formula operator/(const Formula& a, const Formula& b) { return {Fn::div, {a, b}}; }
Formula operator<(const Formula& a, const Formula& b) { return {Fn::less, {a, b}}; }
Formula clamp(const Formula& x, double low, double high) {
  return {Fn::min, {{Fn::max, {x, low}}, high}};
}

struct Matcher {
  const Context& context;
  std::span<const ValueId> nodes;

  // Operands that are not yet known are -1.
  bool match(const Formula& formula, ValueId value, std::vector<ValueId>& operands) const {
    const Node& node = context.graph[value];
    if (formula.operand >= 0) {
      ValueId& known = operands[formula.operand];
      if (known < 0) known = value;
      return known == value;
    }
    if (formula.parts.empty()) {
      return node.type.dtype == f32 && context.constants.known(value) &&
             product(node.type.shape) == 1 &&
             read_element<float>(context.constants.evaluate(value)) == formula.number;
    }
    if (!node.is(formula.fn) || std::ranges::count(nodes, value) == 0) return false;
    const auto in_order = [&](const std::vector<ValueId>& inputs) {
      std::vector<ValueId> found = operands;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!match(formula.parts[i], inputs[i], found)) return false;
      }
      operands = std::move(found);
      return true;
    };
    const bool commutes = formula.fn == Fn::add || formula.fn == Fn::mul;
    return in_order(node.inputs) || (commutes && in_order({node.inputs[1], node.inputs[0]}));
  }
};

}  // namespace

std::optional<Idiom> find_idiom(const Context& context, std::span<const ValueId> nodes,
                                ValueId value) {
  static const Formula x = Formula::of_operand(0), a = Formula::of_operand(1),
                       b = Formula::of_operand(2);
  static const Formula leaky_relu{Fn::select, {0 < x, x, x * a}};
  static const Formula hardswish = x * clamp(x + 3, 0, 6) / 6, multiply_add = x * a + b;

  const Type& type = context.graph[value].type;
  if (type.dtype != f32 || type.shape.empty()) return std::nullopt;
  std::vector<ValueId> operands;
  const auto is = [&](const Formula& formula, size_t count) {
    operands.assign(count, -1);
    return Matcher{context, nodes}.match(formula, value, operands);
  };
  // One that does not would first be copied into a row, which is the pass that was to be saved.
  const auto varies_along_rows = [&](ValueId operand) {
    const Shape& shape = context.graph[operand].type.shape;
    return !shape.empty() && shape.back() == type.shape.back();
  };
  const auto& rows = kernels<IdiomRows>(context.isa);
  if (is(leaky_relu, 2)) return Idiom{rows.leaky_relu, operands};
  if (is(hardswish, 1)) return Idiom{rows.hardswish, operands};
  if (is(multiply_add, 3) && std::ranges::all_of(operands, varies_along_rows)) {
    return Idiom{rows.multiply_add, operands};
  }
  return std::nullopt;
}

}  // namespace fusee::detail::cpu
