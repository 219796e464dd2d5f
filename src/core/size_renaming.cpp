#include "core/size_renaming.h"

#include "core/size_terms.h"

namespace fusee::detail {

// The order of terms and operands follows the symbols' names, so each atom is built anew.
Size rebuilt(const Atom& atom, const Size& a, const Size& b) {
  switch (atom.kind) {
    case Atom::Kind::floor_div:
      return floor_div(a, b);
    case Atom::Kind::floor_mod:
      return floor_mod(a, b);
    case Atom::Kind::min:
      return min(a, b);
    case Atom::Kind::max:
      return max(a, b);
    case Atom::Kind::scale:
      return scale(a, atom.factor);
    case Atom::Kind::zero:
      return equal(a, 0);
    case Atom::Kind::nonzero:
      return negate(equal(a, 0));
    default:
      return less_equal(0, a);
  }
}

Size with_atoms(const Size& size, const std::function<Size(const Atom&)>& replace) {
  if (size.is_constant()) return size;
  Size total = SizeAlgebra::offset(size);
  for (const Size::Term& term : SizeAlgebra::terms(size)) {
    Size part = term.coefficient;
    for (const auto& atom : term.factors) part = part * replace(*atom);
    total = total + part;
  }
  return total;
}

Size renamed(const Size& size, const std::function<Size(int)>& rename) {
  return with_atoms(size, [&](const Atom& atom) {
    return atom.kind == Atom::Kind::symbol
               ? rename(atom.symbol)
               : rebuilt(atom, renamed(atom.a, rename), renamed(atom.b, rename));
  });
}

}  // namespace fusee::detail
