#include "core/size_parser.h"

namespace fusee::detail {
namespace {

constexpr int deepest = 100;

Size truth(const Size& value) {
  const Range range = value.range();
  return range.min >= 0 && range.max <= 1 ? value : negate(equal(value, 0));
}

// One method for each level of precedence, loosest first.
class Parser {
 public:
  Parser(Scanner& scanner, const SymbolLookup& lookup) : in_(scanner), lookup_(lookup) {}

  Size expression() {
    Size value = disjunction();
    if (!in_.accept("if")) return value;
    const Size condition = truth(disjunction());
    in_.expect("else");
    return choose(condition, value, nested(&Parser::expression));
  }

 private:
  Size nested(Size (Parser::*level)()) {
    if (++depth_ > deepest) in_.fail("an expression is nested too deeply");
    Size value = (this->*level)();
    --depth_;
    return value;
  }

  Size disjunction() {
    Size value = conjunction();
    while (in_.accept("or")) value = either(truth(value), truth(conjunction()));
    return value;
  }

  Size conjunction() {
    Size value = negation();
    while (in_.accept("and")) value = both(truth(value), truth(negation()));
    return value;
  }

  Size negation() { return in_.accept("not") ? negate(nested(&Parser::negation)) : comparison(); }

  Size comparison() {
    using Relation = Size (*)(const Size&, const Size&);
    static constexpr std::pair<std::string_view, Relation> relations[] = {
        {"==", equal},
        {"!=", [](const Size& a, const Size& b) { return negate(equal(a, b)); }},
        {"<=", less_equal},
        {">=", [](const Size& a, const Size& b) { return less_equal(b, a); }},
        {"<", less},
        {">", [](const Size& a, const Size& b) { return less(b, a); }}};
    Size left = sum();
    std::optional<Size> chain;
    while (true) {
      const auto* found = std::ranges::find_if(
          relations, [&](const auto& relation) { return in_.accept(relation.first); });
      if (found == std::end(relations)) return chain.value_or(left);
      const Size right = sum();
      chain = both(chain.value_or(1), found->second(left, right));
      left = right;
    }
  }

  Size sum() {
    Size value = term();
    while (true) {
      if (in_.accept("+")) {
        value = value + term();
      } else if (in_.accept("-")) {
        value = value - term();
      } else {
        return value;
      }
    }
  }

  Size term() {
    Size value = signed_power();
    while (true) {
      if (in_.accept("*")) {
        value = value * signed_power();
      } else if (in_.accept("//")) {
        value = floor_div(value, signed_power());
      } else if (!in_.at_line_start() && in_.accept("%")) {  // There it names a graph's value.
        value = floor_mod(value, signed_power());
      } else {
        return value;
      }
    }
  }

  Size signed_power() {
    // The lowest int64 is the one number whose magnitude does not fit.
    if (in_.accept("-9223372036854775808")) return Range::lowest;
    if (in_.accept("-")) return -nested(&Parser::signed_power);
    Size base = primary();
    if (!in_.accept("**")) return base;
    const int64_t exponent = nested(&Parser::signed_power).constant().value_or(-1);
    if (exponent < 0 || exponent > 63) in_.fail("an exponent must be a constant from 0 to 63");
    return product(Shape(exponent, base));
  }

  Size primary() {
    if (in_.accept("(")) return closed(nested(&Parser::expression));
    if (in_.peek() >= '0' && in_.peek() <= '9') return in_.integer();
    const std::string_view name = in_.name();
    if (name == "True" || name == "False") return name == "True" ? 1 : 0;
    if (in_.accept("(")) return closed(call(name));
    const std::optional<Size> symbol = lookup_(name);
    if (!symbol) in_.fail(cat("no symbol is named ", name));
    return *symbol;
  }

  Size call(std::string_view name) {
    Size value = nested(&Parser::expression);
    if (name == "abs") return max(value, -value);
    if (name == "scale") {
      in_.expect(",");
      return scale(value, in_.real());
    }
    if (name != "min" && name != "max") in_.fail(cat("no function is named ", name));
    while (in_.accept(",")) {
      const Size next = nested(&Parser::expression);
      value = name == "min" ? min(value, next) : max(value, next);
    }
    return value;
  }

  Size closed(Size value) {
    in_.expect(")");
    return value;
  }

  Scanner& in_;
  const SymbolLookup& lookup_;
  int depth_ = 0;
};

}  // namespace

Size parse_size(Scanner& scanner, const SymbolLookup& lookup) {
  return Parser(scanner, lookup).expression();
}

Size parse_size(std::string_view text, const SymbolLookup& lookup) {
  Scanner scanner(text);
  Size size = parse_size(scanner, lookup);
  if (!scanner.at_end()) scanner.fail("expected the end of an expression");
  return size;
}

}  // namespace fusee::detail
