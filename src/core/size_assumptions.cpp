#include "core/size_assumptions.h"

#include <algorithm>
#include <numeric>

#include "core/checked.h"
#include "core/size_renaming.h"
#include "core/size_terms.h"

namespace fusee::detail {
namespace {

using Kind = Atom::Kind;

// At this size, unlike at 0 or 1, an axis is neither empty nor broadcast.
constexpr int64_t plain_size = 2;

// A size that is not constant, as `factor * core + offset`.
struct Factored {
  Size core;
  int64_t factor;
  int64_t offset;
};

Factored factored(const Size& size) {
  const auto terms = SizeAlgebra::terms(size);
  int64_t factor = 0;
  for (const Size::Term& term : terms) factor = std::gcd(factor, checked_mul(term.coefficient, -1));
  if (terms[0].coefficient < 0) factor = -factor;
  SizeAlgebra::Terms core(terms.begin(), terms.end());
  for (Size::Term& term : core) term.coefficient /= factor;
  return {SizeAlgebra::sum(0, std::move(core)), factor, SizeAlgebra::offset(size)};
}

Range intersection(Range a, Range b) { return {std::max(a.min, b.min), std::min(a.max, b.max)}; }

// The values of the core for which the whole lies in `range`.
Range range_of_core(const Factored& whole, Range range) {
  range = range_sum(range, range_product({whole.offset, whole.offset}, {-1, -1}));
  if (whole.factor < 0) range = range_product(range, {-1, -1});
  const int64_t factor = std::abs(whole.factor);
  if (range.min != Range::lowest) range.min = -floor_div(-range.min, factor).evaluate({});
  if (range.max != Range::highest) range.max = floor_div(range.max, factor).evaluate({});
  return range;
}

// `d * (x // d)` is `x - x % d`, whose x may cancel another, as in the padding to a multiple of d.
Range range_with_remainders(const Size& size) {
  Size rewritten = size;
  for (const Size::Term& term : SizeAlgebra::terms(size)) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() > 1 || atom.kind != Kind::floor_div) continue;
    const int64_t divisor = atom.b.constant().value_or(0);
    if (divisor <= 0 || term.coefficient % divisor != 0) continue;
    rewritten = rewritten - SizeAlgebra::sum(0, {term}) +
                (atom.a - floor_mod(atom.a, divisor)) * (term.coefficient / divisor);
  }
  return intersection(size.range(), rewritten.range());
}

bool is_condition(const Size& size) { return size.range() == Range{0, 1}; }

// The atom, if the condition joins two others by `and` (a minimum) or `or` (a maximum).
const Atom* junction(const Size& condition, Kind kind) {
  const Atom* atom = SizeAlgebra::sole_atom(condition);
  const bool joins =
      atom != nullptr && atom->kind == kind && is_condition(atom->a) && is_condition(atom->b);
  return joins ? atom : nullptr;
}

}  // namespace

Size Assumptions::add_symbol(Range range, std::optional<int64_t> example) {
  const int symbol = static_cast<int>(symbols_.size());
  symbols_.push_back({.declared = range, .from_data = !example});
  samples_.push_back(example.value_or(0));
  set_range(symbol, range);
  return Size::symbol(symbol, range);
}

void Assumptions::assume(const Size& condition) {
  assumed_.push_back(condition);
  const int before = eliminated_;
  learn(simplified(condition));
  if (eliminated_ != before) learn_all_again();
}

void Assumptions::forget_data_since(size_t count) {
  const auto forgotten =
      std::remove_if(assumed_.begin() + static_cast<ptrdiff_t>(count), assumed_.end(),
                     [&](const Size& each) { return depends_on_data(each); });
  if (forgotten == assumed_.end()) return;
  assumed_.erase(forgotten, assumed_.end());
  learn_all_again();
}

Size Assumptions::simplified(const Size& size) const {
  if (size.is_constant()) return size;
  Size result = with_atoms(size, [&](const Atom& atom) { return simplified_atom(atom); });
  const Range range = range_of(result);
  return range.min == range.max ? range.min : result;
}

Size Assumptions::simplified_atom(const Atom& atom) const {
  if (atom.kind == Kind::symbol) {
    const Entry& entry = symbols_.at(atom.symbol);
    return entry.equals ? simplified(*entry.equals) : Size::symbol(atom.symbol, entry.known);
  }
  const Size a = simplified(atom.a);
  const Size b = simplified(atom.b);
  if (atom.kind == Kind::min || atom.kind == Kind::max) {
    const Range gap = range_of(b - a);
    if (gap.min >= 0 || gap.max <= 0) return (gap.min >= 0) == (atom.kind == Kind::min) ? a : b;
  } else if (atom.kind == Kind::not_negative) {
    const Range range = range_of(a);
    if (range.min >= 0 || range.max < 0) return range.min >= 0;
  } else if ((atom.kind == Kind::zero || atom.kind == Kind::nonzero) && is_nonzero(a)) {
    return atom.kind == Kind::nonzero;
  }
  Size result = rebuilt(atom, a, b);
  const Range range = range_of(result);
  return range.min == range.max ? range.min : result;
}

Size Assumptions::substituted(const Size& size) const {
  return renamed(size, [&](int symbol) {
    const Entry& entry = symbols_.at(symbol);
    return entry.equals ? substituted(*entry.equals) : Size::symbol(symbol, entry.declared);
  });
}

Range Assumptions::range_of(const Size& size) const {
  const Range own = range_with_remainders(size);
  if (size.is_constant() || ranges_.empty()) return own;
  const auto [core, factor, offset] = factored(size);
  const auto found = ranges_.find(core.text());
  if (found == ranges_.end()) return own;
  return intersection(own,
                      range_sum(range_product(found->second, {factor, factor}), {offset, offset}));
}

std::optional<int64_t> Assumptions::in_example(const Size& size) const {
  return depends_on_data(size) ? std::nullopt : std::optional(size.evaluate(samples_));
}

bool Assumptions::is_nonzero(const Size& size) const {
  const Range range = range_of(size);
  return range.min > 0 || range.max < 0 ||
         (!nonzero_.empty() && nonzero_.contains(negate(equal(size, 0)).text()));
}

bool Assumptions::depends_on_data(const Size& size) const {
  std::vector<int> used;
  size.collect_symbols(used);
  return std::ranges::any_of(used, [&](int symbol) { return symbols_.at(symbol).from_data; });
}

void Assumptions::learn(const Size& condition) {
  if (condition.is_constant()) return;
  if (const Atom* both = junction(condition, Kind::min)) {
    learn(both->a);
    return learn(simplified(both->b));
  }
  const Atom* atom = SizeAlgebra::sole_atom(condition);
  switch (atom != nullptr ? atom->kind : Kind::symbol) {
    case Kind::zero:
      if (!solve(atom->a)) narrow(atom->a, {0, 0});
      return;
    case Kind::not_negative:
      return narrow(atom->a, {0, Range::highest});
    case Kind::nonzero: {
      const Range range = range_of(atom->a);
      if (range.min == 0) return narrow(atom->a, {1, Range::highest});
      if (range.max == 0) return narrow(atom->a, {Range::lowest, -1});
      nonzero_.insert(condition.text());
      return;
    }
    default:
      return narrow(condition, {1, 1});
  }
}

// What was known of a symbol that has been eliminated is now known of what took its place.
void Assumptions::learn_all_again() {
  for (int before = -1; before != eliminated_;) {
    before = eliminated_;
    ranges_.clear();
    nonzero_.clear();
    for (int symbol = 0; symbol < std::ssize(symbols_); ++symbol) {
      set_range(symbol, symbols_[symbol].declared);
    }
    for (const Size& condition : assumed_) learn(simplified(condition));
  }
}

void Assumptions::narrow(const Size& size, Range range) {
  const Factored whole = factored(size);
  range = intersection(range_of_core(whole, range), range_of(whole.core));
  // Conditions on data may contradict each other, in a branch that no call can take.
  if (range.min > range.max) return;
  const Atom* atom = SizeAlgebra::sole_atom(whole.core);
  if (atom != nullptr && atom->kind == Kind::symbol) return set_range(atom->symbol, range);
  ranges_[whole.core.text()] = range;
  if (atom != nullptr && atom->kind == Kind::floor_div && atom->b.constant() > 0) {
    const int64_t divisor = atom->b.evaluate({});
    narrow(atom->a, range_sum(range_product(range, {divisor, divisor}), {0, divisor - 1}));
  }
}

void Assumptions::set_range(int symbol, Range range) {
  Entry& entry = symbols_[symbol];
  entry.known = range;
  if (entry.from_data) {
    samples_[symbol] = std::clamp(plain_size, range.min, range.max);
  } else if (range.min == range.max && !entry.equals) {
    entry.equals = range.min;
    ++eliminated_;
  }
}

// Eliminates the latest symbol that `gap == 0` can be solved for without a division.
bool Assumptions::solve(const Size& gap) {
  if (depends_on_data(gap)) return false;
  std::vector<int> used;
  gap.collect_symbols(used);
  const Size::Term* chosen = nullptr;
  for (const Size::Term& term : SizeAlgebra::terms(gap)) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() == 1 && atom.kind == Kind::symbol && std::abs(term.coefficient) == 1 &&
        std::ranges::count(used, atom.symbol) == 1 &&
        (chosen == nullptr || atom.symbol > chosen->factors[0]->symbol)) {
      chosen = &term;
    }
  }
  if (chosen == nullptr) return false;
  symbols_[chosen->factors[0]->symbol].equals =
      (SizeAlgebra::sum(0, {*chosen}) - gap) * chosen->coefficient;
  ++eliminated_;
  return true;
}

std::vector<Size> alternatives(const Size& condition) {
  const Atom* either = junction(condition, Kind::max);
  if (either == nullptr) return {condition};
  std::vector<Size> all = alternatives(either->a);
  std::ranges::move(alternatives(either->b), std::back_inserter(all));
  return all;
}

std::optional<Size> equated(const Size& condition) {
  const Atom* atom = SizeAlgebra::sole_atom(condition);
  return atom != nullptr && atom->kind == Kind::zero ? std::optional(atom->a) : std::nullopt;
}

}  // namespace fusee::detail
