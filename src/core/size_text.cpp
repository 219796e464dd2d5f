// Sizes as text, in Python's syntax.
#include "core/size_terms.h"

namespace fusee::detail {
namespace {

using Kind = Atom::Kind;
using Namer = std::function<std::string(int)>;

std::string operand(const Size& size, const Namer& name) {
  const bool bare = SizeAlgebra::sole_atom(size) != nullptr || size.constant().value_or(-1) >= 0;
  return bare ? size.text(name) : cat('(', size.text(name), ')');
}

// `gap relation 0`, with each part moved to the side where it is positive.
std::string comparison(const Size& gap, std::string_view relation, const Namer& name) {
  SizeAlgebra::Terms positive;
  for (const Size::Term& term : SizeAlgebra::terms(gap)) {
    if (term.coefficient > 0) positive.push_back(term);
  }
  const Size left = SizeAlgebra::sum(positive.empty() ? SizeAlgebra::offset(gap) : 0, positive);
  return cat('(', left.text(name), relation, (left - gap).text(name), ')');
}

bool is_condition(const Size& size) {
  const Atom* atom = SizeAlgebra::sole_atom(size);
  return atom != nullptr && atom->range == Range{0, 1};
}

void append_signed(std::string& out, int64_t coefficient, const std::string& factors) {
  if (!out.empty()) out += coefficient < 0 ? " - " : " + ";
  std::string digits = cat(coefficient);
  if (coefficient < 0) {
    if (out.empty()) out += '-';
    digits.erase(0, 1);
  }
  if (factors.empty()) {
    out += digits;
  } else {
    out += digits == "1" ? factors : cat(digits, " * ", factors);
  }
}

}  // namespace

std::string atom_text(const Atom& atom, const Namer& name) {
  switch (atom.kind) {
    case Kind::symbol:
      return name ? name(atom.symbol) : cat('s', atom.symbol);
    case Kind::floor_div:
      return cat('(', operand(atom.a, name), " // ", operand(atom.b, name), ')');
    case Kind::floor_mod:
      return cat('(', operand(atom.a, name), " % ", operand(atom.b, name), ')');
    case Kind::min:
    case Kind::max: {
      const bool least = atom.kind == Kind::min;
      if (is_condition(atom.a) && is_condition(atom.b)) {
        return cat('(', atom.a.text(name), least ? " and " : " or ", atom.b.text(name), ')');
      }
      return cat(least ? "min(" : "max(", atom.a.text(name), ", ", atom.b.text(name), ')');
    }
    case Kind::scale:
      return cat("scale(", atom.a.text(name), ", ", atom.factor, ')');
    case Kind::zero:
      return comparison(atom.a, " == ", name);
    case Kind::nonzero:
      return comparison(atom.a, " != ", name);
    default:
      return comparison(atom.a, " >= ", name);
  }
}

std::string Size::text(const Namer& name) const {
  std::string out;
  for (const Term& term : SizeAlgebra::terms(*this)) {
    std::vector<std::string> factors;
    factors.reserve(term.factors.size());
    for (const auto& atom : term.factors) {
      factors.push_back(name ? atom_text(*atom, name) : atom->key);
    }
    append_signed(out, term.coefficient, join(factors, " * "));
  }
  if (constant_ != 0 || out.empty()) append_signed(out, constant_, "");
  return out;
}

void append(std::string& out, const Size& size) { out += size.text(); }

void append(std::string& out, const Shape& shape) { out += cat('[', join(shape), ']'); }

}  // namespace fusee::detail
