#pragma once

// The normal form behind `Size`: a constant plus a sorted sum of products of atoms.

#include "core/size.h"

namespace fusee::detail {

// What a polynomial cannot express.
struct Atom {
  enum class Kind : uint8_t {
    symbol,
    floor_div,
    floor_mod,
    min,
    max,
    scale,
    zero,
    nonzero,
    not_negative,
  };

  Kind kind = Kind::symbol;
  Size a;
  Size b;
  int symbol = 0;
  double factor = 0;
  Range range;
  std::string key;  // The atom's text, which identifies and orders it.
};

using Factors = std::vector<std::shared_ptr<const Atom>>;

struct Size::Term {
  int64_t coefficient;
  Factors factors;  // Sorted by key.
};

struct SizeAlgebra {
  using Terms = std::vector<Size::Term>;

  static int64_t offset(const Size& size) { return size.constant_; }
  static std::span<const Size::Term> terms(const Size& size) {
    return size.terms_ ? std::span(*size.terms_) : std::span<const Size::Term>();
  }
  // The atom, if the expression is nothing else.
  static const Atom* sole_atom(const Size& size);
  static Size sum(int64_t offset, Terms terms);
  static Size of(Atom atom);
};

std::string atom_text(const Atom& atom, const std::function<std::string(int)>& name);
int64_t apply_atom(const Atom& atom, int64_t a, int64_t b);

// An atom of the same kind on other operands, and the size with others in the place of its atoms.
Size rebuilt(const Atom& atom, const Size& a, const Size& b);
Size with_atoms(const Size& size, const std::function<Size(const Atom&)>& replace);

Range range_sum(Range a, Range b);
Range range_product(Range a, Range b);

}  // namespace fusee::detail
