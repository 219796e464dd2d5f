#pragma once

#include "python/tree.h"

namespace fusee::detail::python {

// A parameter of the function that was compiled.
struct Formal {
  nb::object name;
  Tree tree;
  bool by_position = true;
  bool by_name = true;
  bool in_example = true;  // If not, `tree` is the default as a constant.
  nb::object fallback;     // The default, if there is one.
  bool in_order = false;   // As of a `Parameter`.
};

// The arguments of a vectorcall.
struct Actuals {
  PyObject* const* values;
  size_t positional;
  PyObject* names;  // A tuple that names the values after the positional ones, or null.
};

// Matches arguments to parameters as Python does, and appends their leaves in parameter order.
// `packed` and `objects` are those of `Tree::flatten`.
void flatten_arguments(std::span<const Formal> formals, const Actuals& actuals,
                       std::vector<nb::object>& leaves, trees::PackedArguments* packed,
                       std::vector<nb::object>* objects);

}  // namespace fusee::detail::python
