// Division, extrema and comparisons of sizes, each simplified as far as it safely goes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/checked.h"
#include "core/size_terms.h"

namespace fusee::detail {
namespace {

using Kind = Atom::Kind;
using Terms = SizeAlgebra::Terms;

constexpr Range any_value{Range::lowest, Range::highest};
constexpr Range truth_value{0, 1};

int64_t quotient(int64_t a, int64_t b) {
  if (b == 0) throw InputError("A size is divided by zero.");
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t remainder(int64_t a, int64_t b) {
  if (b == 0) throw InputError("A size is divided by zero.");
  const int64_t rest = b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

Size make(Kind kind, const Size& a, const Size& b, Range range) {
  return SizeAlgebra::of({.kind = kind, .a = a, .b = b, .range = range});
}

// `a` as `whole * divisor + rest`, where the divisor is a single term.
struct Split {
  Size whole;
  Size rest;
};

Split split(const Size& a, const Size::Term& divisor) {
  const auto by_key = [](const auto& x, const auto& y) { return x->key < y->key; };
  Terms whole;
  Terms rest;
  for (const Size::Term& term : SizeAlgebra::terms(a)) {
    if (remainder(term.coefficient, divisor.coefficient) != 0 ||
        !std::ranges::includes(term.factors, divisor.factors, by_key)) {
      rest.push_back(term);
      continue;
    }
    whole.push_back({quotient(term.coefficient, divisor.coefficient), {}});
    std::ranges::set_difference(term.factors, divisor.factors,
                                std::back_inserter(whole.back().factors), by_key);
  }
  const int64_t offset = SizeAlgebra::offset(a);
  if (!divisor.factors.empty()) return {SizeAlgebra::sum(0, whole), SizeAlgebra::sum(offset, rest)};
  return {SizeAlgebra::sum(quotient(offset, divisor.coefficient), whole),
          SizeAlgebra::sum(remainder(offset, divisor.coefficient), rest)};
}

Split split(const Size& a, const Size& b) {
  if (b.is_constant()) return split(a, Size::Term{b.evaluate({}), {}});
  if (a == b) return {1, 0};
  const auto terms = SizeAlgebra::terms(b);
  return terms.size() == 1 && SizeAlgebra::offset(b) == 0 ? split(a, terms[0]) : Split{0, a};
}

// The greatest divisor of `seed` and of every coefficient.
int64_t common_factor(const Size& a, int64_t seed) {
  for (const Size::Term& term : SizeAlgebra::terms(a)) {
    seed = std::gcd(seed, checked_mul(term.coefficient, -1));
  }
  return seed;
}

Size divide_by_positive(const Size& a, int64_t divisor) {
  if (const int64_t common = common_factor(a, divisor); common > 1) {
    return floor_div(split(a, common).whole, divisor / common);
  }
  // (x // c + k) // d is (x + k * c) // (c * d), which keeps a stack of convolutions flat.
  const int64_t offset = SizeAlgebra::offset(a);
  const Size variable = a - offset;
  const Atom* inner = SizeAlgebra::sole_atom(variable);
  if (inner != nullptr && inner->kind == Kind::floor_div && inner->b.is_constant() &&
      inner->b.range().min < Range::highest / divisor / 2) {
    return floor_div(inner->a + offset * inner->b, inner->b * divisor);
  }
  const Range range = a.range();
  return make(Kind::floor_div, a, divisor,
              {range.min == Range::lowest ? range.min : quotient(range.min, divisor),
               range.max == Range::highest ? range.max : quotient(range.max, divisor)});
}

// Whether a <= b follows from their ranges, or from one being an extremum of the other.
bool at_most(const Size& a, const Size& b) {
  const Range x = a.range();
  const Range y = b.range();
  if (x.max <= y.min) return true;
  if (y.max < x.min) return false;
  if ((b - a).range().min >= 0) return true;
  const Atom* low = SizeAlgebra::sole_atom(a);
  if (low != nullptr && low->kind == Kind::min && (low->a == b || low->b == b)) return true;
  const Atom* high = SizeAlgebra::sole_atom(b);
  return high != nullptr && high->kind == Kind::max && (high->a == a || high->b == a);
}

Size commuting(Kind kind, const Size& a, const Size& b, Range range) {
  return a.text() < b.text() ? make(kind, a, b, range) : make(kind, b, a, range);
}

}  // namespace

int64_t apply_atom(const Atom& atom, int64_t a, int64_t b) {
  switch (atom.kind) {
    case Kind::floor_div:
      return quotient(a, b);
    case Kind::floor_mod:
      return remainder(a, b);
    case Kind::min:
      return std::min(a, b);
    case Kind::max:
      return std::max(a, b);
    case Kind::scale: {
      const double scaled = static_cast<double>(a) * atom.factor;
      if (!(std::abs(scaled) < 0x1p63)) refuse_overflow();
      return static_cast<int64_t>(scaled);
    }
    case Kind::zero:
      return a == 0 ? 1 : 0;
    case Kind::nonzero:
      return a != 0 ? 1 : 0;
    default:
      return a >= 0 ? 1 : 0;
  }
}

Size floor_div(const Size& a, const Size& b) {
  if (b.is_constant() && b.evaluate({}) < 0) return floor_div(-a, -b);
  const auto [whole, rest] = split(a, b);
  if (rest == 0) return whole;
  if (b.is_constant()) {
    return rest.is_constant() ? whole : whole + divide_by_positive(rest, b.evaluate({}));
  }
  const bool natural = rest.range().min >= 0 && b.range().min >= 0;
  return whole + make(Kind::floor_div, rest, b, natural ? Range{0, rest.range().max} : any_value);
}

Size floor_mod(const Size& a, const Size& b) {
  Size rest = split(a, b).rest;
  if (rest == 0 || (rest.is_constant() && b.is_constant())) return rest;
  const Range divisor = b.range();
  if (rest.range().min >= 0 && rest.range().max < divisor.min) return rest;
  if (divisor.min < 0) return make(Kind::floor_mod, rest, b, any_value);
  return make(Kind::floor_mod, rest, b, {0, range_sum(divisor, {-1, -1}).max});
}

Size min(const Size& a, const Size& b) {
  if (at_most(a, b)) return a;
  if (at_most(b, a)) return b;
  const Range x = a.range();
  const Range y = b.range();
  return commuting(Kind::min, a, b, {std::min(x.min, y.min), std::min(x.max, y.max)});
}

Size max(const Size& a, const Size& b) {
  if (at_most(a, b)) return b;
  if (at_most(b, a)) return a;
  const Range x = a.range();
  const Range y = b.range();
  return commuting(Kind::max, a, b, {std::max(x.min, y.min), std::max(x.max, y.max)});
}

Size scale(const Size& a, double factor) {
  const bool natural = a.range().min >= 0 && factor >= 0;
  const Atom atom{
      .kind = Kind::scale, .a = a, .factor = factor, .range = natural ? Range{} : any_value};
  if (a.is_constant()) return apply_atom(atom, a.evaluate({}), 0);
  if (factor == std::trunc(factor) && std::abs(factor) <= 1024) {
    return a * static_cast<int64_t>(factor);
  }
  return SizeAlgebra::of(atom);
}

Size equal(const Size& a, const Size& b) {
  if (a == b) return 1;
  if (a.range().max < b.range().min || b.range().max < a.range().min) return 0;
  Size gap = a - b;
  if (gap.range().min > 0 || gap.range().max < 0) return 0;
  if (SizeAlgebra::terms(gap)[0].coefficient < 0) gap = -gap;
  const auto [reduced, rest] = split(gap, common_factor(gap, 0));
  // With smaller coefficients, a bound that overflowed may now be known.
  if (rest != 0 || reduced.range().min > 0 || reduced.range().max < 0) return 0;
  return make(Kind::zero, reduced, 0, truth_value);
}

Size less_equal(const Size& a, const Size& b) {
  if (at_most(a, b)) return 1;
  if (b.range().max < a.range().min) return 0;
  const Size gap = b - a;
  if (gap.range().max < 0) return 0;
  const Size reduced = split(gap, common_factor(gap, 0)).whole;
  if (reduced.range().max < 0) return 0;
  return reduced.range().min >= 0 ? 1 : make(Kind::not_negative, reduced, 0, truth_value);
}

Size less(const Size& a, const Size& b) { return negate(less_equal(b, a)); }

Size negate(const Size& condition) {
  const Atom* atom = SizeAlgebra::sole_atom(condition);
  switch (atom != nullptr ? atom->kind : Kind::symbol) {
    case Kind::zero:
      return make(Kind::nonzero, atom->a, 0, truth_value);
    case Kind::nonzero:
      return make(Kind::zero, atom->a, 0, truth_value);
    case Kind::not_negative:
      return less_equal(atom->a, -1);
    default:
      return equal(condition, 0);
  }
}

Size both(const Size& a, const Size& b) { return min(a, b); }

Size either(const Size& a, const Size& b) { return max(a, b); }

Size choose(const Size& condition, const Size& then, const Size& otherwise) {
  if (condition.is_constant()) return condition == 0 ? otherwise : then;
  return otherwise + condition * (then - otherwise);
}

}  // namespace fusee::detail
