#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/text.h"

namespace fusee::detail {

// The values that an integer may take. The limits of int64 stand for no bound.
struct Range {
  static constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
  static constexpr int64_t highest = std::numeric_limits<int64_t>::max();

  int64_t min = 0;
  int64_t max = highest;

  bool operator==(const Range&) const = default;
};

// The value of each symbol in one call, by the symbol's index.
using Bindings = std::span<const int64_t>;

// An integer expression over symbols, with Python's arithmetic. A condition is a `Size` that is
// 0 or 1. Expressions are kept in a normal form, so `==` means provably equal, and `!=` only that
// no proof was found. Arithmetic that leaves int64 throws `InputError`.
class Size {
 public:
  struct Term;

  Size() = default;
  template <std::integral T>
  Size(T value) : constant_(static_cast<int64_t>(value)) {}  // NOLINT(*-explicit-*)

  // Simplification relies on `range`, so whoever binds the symbol has to enforce it.
  static Size symbol(int index, Range range);

  bool is_constant() const { return terms_ == nullptr; }
  std::optional<int64_t> constant() const {
    return is_constant() ? std::optional(constant_) : std::nullopt;
  }
  Range range() const;
  int64_t evaluate(Bindings symbols) const { return is_constant() ? constant_ : compute(symbols); }

  // Where the expression is `factor * symbol + offset`.
  struct Linear {
    int symbol;
    int64_t factor;
    int64_t offset;
  };
  std::optional<Linear> linear() const;

  // Adds the index of each symbol that the expression holds, perhaps more than once.
  void collect_symbols(std::vector<int>& indices) const;

  // In Python's syntax. Symbols are s0, s1 and so on, unless `name` is given.
  std::string text(const std::function<std::string(int)>& name = nullptr) const;

  friend bool operator==(const Size& a, const Size& b);

 private:
  friend struct SizeAlgebra;

  int64_t compute(Bindings symbols) const;

  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator-(const Size& a);
Size operator*(const Size& a, const Size& b);
Size floor_div(const Size& a, const Size& b);
Size floor_mod(const Size& a, const Size& b);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);
Size scale(const Size& a, double factor);  // Python's `int(a * factor)`.

Size equal(const Size& a, const Size& b);
Size less(const Size& a, const Size& b);
Size less_equal(const Size& a, const Size& b);
Size negate(const Size& condition);
Size both(const Size& a, const Size& b);
Size either(const Size& a, const Size& b);
Size choose(const Size& condition, const Size& then, const Size& otherwise);

inline bool always(const Size& condition) { return condition == 1; }

using Shape = std::vector<Size>;

Size product(std::span<const Size> shape);
Dims evaluate(std::span<const Size> shape, Bindings symbols);
bool is_static(std::span<const Size> shape);
Shape to_shape(const Dims& dims);

void append(std::string& out, const Size& size);
void append(std::string& out, const Shape& shape);  // In square brackets.

}  // namespace fusee::detail
