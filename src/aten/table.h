#pragma once

#include <map>

#include "aten/call.h"

namespace fusee::detail::aten {

// What a lowering gives: one value, or one for each tensor that the operator returns.
struct Results {
  Results() = default;
  Results(Value value) : values{value} {}                      // NOLINT(*-explicit-*)
  Results(std::vector<Value> all) : values(std::move(all)) {}  // NOLINT(*-explicit-*)
  Results(std::initializer_list<Value> all) : values(all) {}

  std::vector<Value> values;
};

// What an operator's results are to its first argument.
enum class Returns : uint8_t {
  tensor,      // New memory.
  view,        // The same memory.
  maybe_view,  // Either, as capture saw it.
  number,      // A Python number.
};

// The one table of lowerings. An entry is the functional form, and serves the in-place form
// (`add_`) and the `out=` form too. It is named "add" for all overloads, or "add.Tensor" for one.
class Table {
 public:
  using Lowering = std::function<Results(const Call&)>;

  struct Entry {
    Lowering lower;
    Returns returns;
  };

  struct Match {
    const Entry* entry;
    bool in_place;
  };

  static const Table& instance();

  // Several names may be given, with spaces between them.
  void add(std::string_view names, Lowering lower, Returns returns = Returns::tensor);
  void add_view(std::string_view names, Lowering lower) {
    add(names, std::move(lower), Returns::view);
  }

  std::optional<Match> find(std::string_view op, std::string_view overload) const;

 private:
  std::map<std::string, Entry, std::less<>> entries_;
};

// Each file in operators/ defines one `const Family`, which adds its lowerings to the table.
class Family {
 public:
  explicit Family(void (*add_lowerings)(Table&)) noexcept;

 private:
  friend class Table;

  void (*add_lowerings_)(Table&);
  const Family* next_;
};

}  // namespace fusee::detail::aten
