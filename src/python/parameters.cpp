#include "python/parameters.h"

#include <utility>

#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::python {
namespace {

[[noreturn]] void refuse(std::span<const Formal> formals, const std::string& problem) {
  std::vector<std::string> names;
  for (const Formal& formal : formals) {
    if (formal.in_example) names.push_back(formal.tree.label());
  }
  throw InputError(cat(problem, " The model was compiled for the arguments (", join(names), ")."));
}

size_t find_by_name(std::span<const Formal> formals, PyObject* name) {
  for (size_t i = 0; i < formals.size(); ++i) {
    if (formals[i].by_name && formals[i].name.is(name)) return i;
  }
  for (size_t i = 0; i < formals.size(); ++i) {
    if (formals[i].by_name && PyUnicode_Compare(formals[i].name.ptr(), name) == 0) return i;
  }
  refuse(formals, cat("There is no argument named ", repr_of(name), '.'));
}

}  // namespace

void flatten_arguments(std::span<const Formal> formals, const Actuals& actuals,
                       std::vector<nb::object>& leaves, trees::PackedArguments* packed,
                       std::vector<nb::object>* objects) {
  const size_t count = actuals.positional;
  if (count > formals.size() || (count > 0 && !formals[count - 1].by_position)) {
    refuse(formals, cat("Too many arguments: ", count, " came by position."));
  }
  std::vector<PyObject*> named;
  if (actuals.names != nullptr) {
    named.resize(formals.size());
    size_t last_in_order = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(actuals.names); ++i) {
      const size_t at = find_by_name(formals, PyTuple_GET_ITEM(actuals.names, i));
      if (at < count) {
        refuse(formals, cat(formals[at].tree.label(), " came both by position and by name."));
      }
      if (formals[at].in_order && at < std::exchange(last_in_order, at)) {
        refuse(formals,
               "The model depends on the order of its keywords, and they came in another.");
      }
      named[at] = actuals.values[count + i];
    }
  }
  for (size_t i = 0; i < formals.size(); ++i) {
    const Formal& formal = formals[i];
    PyObject* value = i < count ? actuals.values[i] : named.empty() ? nullptr : named[i];
    if (value != nullptr) {
      formal.tree.flatten(value, leaves, packed, objects);
    } else if (formal.in_example) {
      const bool has_value = formal.fallback.is_valid() && !formal.fallback.is_none();
      if (!formal.fallback.is_valid() ||
          (!has_value && formal.tree.kind() != Tree::Kind::constant)) {
        refuse(formals, cat("The argument ", formal.tree.label(), " is missing."));
      }
      formal.tree.flatten(formal.fallback, leaves, nullptr, objects);
    } else if (objects != nullptr) {
      objects->push_back(formal.fallback);
    }
  }
}

}  // namespace fusee::detail::python
