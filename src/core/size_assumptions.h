#pragma once

#include <unordered_map>
#include <unordered_set>

#include "core/size.h"

namespace fusee::detail {

struct Atom;

// Symbols, and the conditions on them that are taken to hold. It proves what follows from a single
// condition, or from the symbols' ranges, and no more.
//
// A symbol has a value in the example, or else is read from data. An equation among symbols of the
// first kind eliminates one of them where it can. A symbol from data is never eliminated, because
// it has no value before the operator that gives it.
class Assumptions {
 public:
  Size add_symbol(Range range, std::optional<int64_t> example);

  // The condition has to hold in the example, if it has a value there.
  void assume(const Size& condition);

  // Forgets the conditions on data that were assumed since `count()` gave this number.
  void forget_data_since(size_t count);
  size_t count() const { return assumed_.size(); }

  // A size that is equal wherever all the assumptions hold.
  Size simplified(const Size& size) const;

  // The size without the eliminated symbols. Unlike `simplified`, it keeps a condition's meaning.
  Size substituted(const Size& size) const;

  Range range_of(const Size& size) const;
  bool is_eliminated(int symbol) const { return symbols_.at(symbol).equals.has_value(); }
  int eliminated_count() const { return eliminated_; }

  // Nothing if the size depends on data.
  std::optional<int64_t> in_example(const Size& size) const;

  // The example's value of each symbol, or for one from data, a small value in its range.
  Bindings samples() const { return samples_; }

 private:
  struct Entry {
    Range declared;
    Range known;
    bool from_data;
    std::optional<Size> equals;
  };

  Size simplified_atom(const Atom& atom) const;
  bool is_nonzero(const Size& size) const;
  bool depends_on_data(const Size& size) const;

  void learn(const Size& condition);
  void learn_all_again();
  void narrow(const Size& size, Range range);
  void set_range(int symbol, Range range);
  bool solve(const Size& gap);

  std::vector<Entry> symbols_;
  std::vector<int64_t> samples_;
  std::vector<Size> assumed_;
  int eliminated_ = 0;

  // By the text of an expression that has no constant term and no common factor.
  std::unordered_map<std::string, Range> ranges_;
  std::unordered_set<std::string> nonzero_;  // The texts of conditions `a != b` that hold.
};

// The conditions of which one has to hold, where the condition is an `or`. Otherwise itself.
std::vector<Size> alternatives(const Size& condition);

// For a condition `a == b`, the difference of its sides.
std::optional<Size> equated(const Size& condition);

}  // namespace fusee::detail
