// Polynomial arithmetic, ranges and evaluation of sizes.
#include <algorithm>
#include <compare>

#include "core/checked.h"
#include "core/size_terms.h"

namespace fusee::detail {
namespace {

using Terms = SizeAlgebra::Terms;

// Expressions share their parts, so without limits a short program could describe a huge one.
constexpr size_t most_terms = 512;
constexpr size_t longest_atom = 8192;
constexpr size_t longest_text = size_t{1} << 20;

[[noreturn]] void refuse_complexity() {
  throw UnsupportedError("A size depends on other sizes in too complex a way.");
}

std::strong_ordering compare(const Factors& a, const Factors& b) {
  return std::lexicographical_compare_three_way(
      a.begin(), a.end(), b.begin(), b.end(),
      [](const auto& x, const auto& y) { return x->key <=> y->key; });
}

Terms with_offset(const Size& size) {
  const auto terms = SizeAlgebra::terms(size);
  Terms all(terms.begin(), terms.end());
  all.push_back({SizeAlgebra::offset(size), {}});
  return all;
}

bool unbounded(int64_t bound) { return bound == Range::lowest || bound == Range::highest; }

// `none` is the bound that says nothing. One past the other end still says much, so it stops there.
int64_t bound_sum(int64_t a, int64_t b, int64_t none) {
  if (a == none || b == none) return none;
  const int64_t tightest = none == Range::lowest ? Range::highest - 1 : -(Range::highest - 1);
  if (unbounded(a)) a = tightest;
  if (unbounded(b)) b = tightest;
  int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum) && !unbounded(sum)) return sum;
  return (a < 0) == (none < 0) ? none : tightest;
}

int64_t bound_product(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  if (!unbounded(a) && !unbounded(b) && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) == (b < 0) ? Range::highest : Range::lowest;
}

}  // namespace

Range range_sum(Range a, Range b) {
  return {bound_sum(a.min, b.min, Range::lowest), bound_sum(a.max, b.max, Range::highest)};
}

Range range_product(Range a, Range b) {
  const auto [low, high] = std::minmax({bound_product(a.min, b.min), bound_product(a.min, b.max),
                                        bound_product(a.max, b.min), bound_product(a.max, b.max)});
  return {low, high};
}

const Atom* SizeAlgebra::sole_atom(const Size& size) {
  const auto all = terms(size);
  const bool sole = size.constant_ == 0 && all.size() == 1 && all[0].coefficient == 1 &&
                    all[0].factors.size() == 1;
  return sole ? all[0].factors[0].get() : nullptr;
}

Size SizeAlgebra::sum(int64_t offset, Terms terms) {
  size_t text = 0;
  for (const Size::Term& term : terms) {
    for (const auto& atom : term.factors) text += atom->key.size();
  }
  if (text > longest_text) refuse_complexity();
  std::ranges::sort(terms, [](const auto& a, const auto& b) {
    return std::is_lt(compare(a.factors, b.factors));
  });
  Terms merged;
  for (Size::Term& term : terms) {
    if (term.factors.empty()) {
      offset = checked_add(offset, term.coefficient);
    } else if (!merged.empty() && std::is_eq(compare(merged.back().factors, term.factors))) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Size::Term& term) { return term.coefficient == 0; });
  if (merged.size() > most_terms) refuse_complexity();
  Size result = offset;
  if (!merged.empty()) result.terms_ = std::make_shared<const Terms>(std::move(merged));
  return result;
}

Size SizeAlgebra::of(Atom atom) {
  if (atom.range.min == atom.range.max && !unbounded(atom.range.min)) return atom.range.min;
  atom.key = atom_text(atom, nullptr);
  if (atom.key.size() > longest_atom) refuse_complexity();
  return sum(0, {{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Size Size::symbol(int index, Range range) {
  return SizeAlgebra::of({.kind = Atom::Kind::symbol, .symbol = index, .range = range});
}

Range Size::range() const {
  Range total{constant_, constant_};
  for (const Term& term : SizeAlgebra::terms(*this)) {
    Range part{term.coefficient, term.coefficient};
    for (const auto& atom : term.factors) part = range_product(part, atom->range);
    total = range_sum(total, part);
  }
  return total;
}

int64_t Size::compute(Bindings symbols) const {
  int64_t total = constant_;
  for (const Term& term : *terms_) {
    int64_t part = term.coefficient;
    for (const auto& atom : term.factors) {
      part = checked_mul(
          part, atom->kind == Atom::Kind::symbol
                    ? symbols[atom->symbol]
                    : apply_atom(*atom, atom->a.evaluate(symbols), atom->b.evaluate(symbols)));
    }
    total = checked_add(total, part);
  }
  return total;
}

std::optional<Size::Linear> Size::linear() const {
  const auto terms = SizeAlgebra::terms(*this);
  if (terms.size() != 1 || terms[0].factors.size() != 1) return std::nullopt;
  const Atom& atom = *terms[0].factors[0];
  if (atom.kind != Atom::Kind::symbol) return std::nullopt;
  return Linear{atom.symbol, terms[0].coefficient, constant_};
}

void Size::collect_symbols(std::vector<int>& indices) const {
  for (const Term& term : SizeAlgebra::terms(*this)) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Atom::Kind::symbol) indices.push_back(atom->symbol);
      atom->a.collect_symbols(indices);
      atom->b.collect_symbols(indices);
    }
  }
}

bool operator==(const Size& a, const Size& b) {
  if (a.constant_ != b.constant_) return false;
  return a.terms_ == b.terms_ ||
         std::ranges::equal(
             SizeAlgebra::terms(a), SizeAlgebra::terms(b), [](const auto& x, const auto& y) {
               return x.coefficient == y.coefficient && std::is_eq(compare(x.factors, y.factors));
             });
}

Size operator+(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.evaluate({}), b.evaluate({}));
  Terms terms = with_offset(a);
  for (const Size::Term& term : SizeAlgebra::terms(b)) terms.push_back(term);
  return SizeAlgebra::sum(SizeAlgebra::offset(b), std::move(terms));
}

Size operator-(const Size& a) { return a * -1; }

Size operator-(const Size& a, const Size& b) { return a + -b; }

Size operator*(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.evaluate({}), b.evaluate({}));
  const Terms left = with_offset(a);
  const Terms right = with_offset(b);
  if (left.size() * right.size() > 8 * most_terms) refuse_complexity();
  Terms terms;
  for (const Size::Term& x : left) {
    for (const Size::Term& y : right) {
      Factors factors;
      std::ranges::merge(x.factors, y.factors, std::back_inserter(factors),
                         [](const auto& p, const auto& q) { return p->key < q->key; });
      if (factors.size() > 4 * max_rank) refuse_complexity();
      terms.push_back({checked_mul(x.coefficient, y.coefficient), std::move(factors)});
    }
  }
  return SizeAlgebra::sum(0, std::move(terms));
}

Size product(std::span<const Size> shape) {
  Size total = 1;
  for (const Size& size : shape) total = total * size;
  return total;
}

Dims evaluate(std::span<const Size> shape, Bindings symbols) {
  Dims dims;
  for (const Size& size : shape) dims.push_back(size.evaluate(symbols));
  return dims;
}

bool is_static(std::span<const Size> shape) {
  return std::ranges::all_of(shape, &Size::is_constant);
}

Shape to_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }

}  // namespace fusee::detail
