#pragma once

#include "python/trees/table.h"

namespace fusee::detail::python::trees {

// A call with trees among its arguments, to be made once for each row of their table.
class LeafCall {
 public:
  // `function` is a callable, or the name of a method of the first argument. `keywords` may be
  // None.
  LeafCall(nb::handle function, const nb::tuple& arguments, nb::handle keywords,
           const Rules& rules);

  // The trees. Where nothing may spread, the other arguments too.
  std::span<const nb::object> columns() const { return columns_; }
  bool has_trees() const { return has_trees_; }

  // The call with these values in the places of the columns.
  nb::object operator()(std::span<PyObject* const> values);

  // The call for one row. An exception gains a note with the leaf's path.
  nb::object operator()(Table& table, size_t row);

 private:
  struct Argument {
    nb::object object;
    int column = -1;
    std::vector<Argument> items;  // Those of a container that has a column in it.
  };

  Argument parse(nb::handle value, int depth);
  static nb::object rebuild(const Argument& argument, std::span<PyObject* const> values);

  nb::handle function_;
  const Rules& rules_;
  std::vector<Argument> arguments_;
  size_t positional_;
  nb::object keyword_names_;
  std::vector<nb::object> columns_;
  bool has_trees_ = false;
  std::vector<PyObject*> row_;
  std::vector<PyObject*> passed_;
  std::vector<nb::object> containers_;
};

bool broadcasts_to(std::span<const int64_t> from, std::span<const int64_t> to);

// Raises `RuntimeError` unless each row's tensors broadcast to its first.
void check_broadcasts(Table& table);

}  // namespace fusee::detail::python::trees
