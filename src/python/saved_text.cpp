#include "python/saved_text.h"

#include <nanobind/stl/string.h>

#include <optional>

#include "core/text.h"
#include "python/numpy_arrays.h"
#include "python/torch_tensors.h"

namespace fusee::detail::python {
namespace {

// Nothing for an object whose `repr` is rounded, leaves out weights or gives an address.
std::optional<std::string> telling_repr(nb::handle value) {
  if (is_torch_tensor(value) || is_numpy_array(value) ||
      (PyCallable_Check(value.ptr()) != 0 && !PyType_Check(value.ptr()))) {
    return std::nullopt;
  }
  std::string text = repr_of(value);
  const bool is_literal = nb::module_::import_("fusee._saved").attr("is_literal")(text).is(Py_True);
  if (!is_literal &&
      (text.find(" at 0x") != std::string::npos || text.find("tensor(") != std::string::npos ||
       text.find("array(") != std::string::npos)) {
    return std::nullopt;
  }
  return text;
}

}  // namespace

std::string saved_text(nb::handle value) {
  return telling_repr(value).value_or(cat('<', class_name(value.type()), '>'));
}

nb::object saved_value(const std::string& text) {
  return nb::module_::import_("fusee._saved").attr("value_of")(text);
}

bool is_named_by(nb::handle value, nb::handle text) {
  if (!nb::isinstance(text, nb::module_::import_("fusee._saved").attr("Name"))) return false;
  return text_of(text) == (PyUnicode_Check(value.ptr()) ? text_of(value) : telling_repr(value));
}

}  // namespace fusee::detail::python
