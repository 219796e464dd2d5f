#pragma once

// Small conveniences over Python's C API.

#include <nanobind/nanobind.h>

#include <string>

namespace fusee::detail::python {

namespace nb = nanobind;

// Takes a new reference from the C API, where null means that an exception is set.
inline nb::object own(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// For objects in static storage, which would otherwise be released after the interpreter has gone.
inline nb::handle keep_forever(nb::object object) { return object.release(); }

// A module, if the program has imported it.
inline nb::handle imported(const char* name) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), name);
  return module == Py_None ? nullptr : module;
}

inline std::string text_of(nb::handle object) {
  const nb::object bytes =
      own(PyUnicode_AsEncodedString(nb::str(object).ptr(), "utf-8", "backslashreplace"));
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

inline std::string repr_of(nb::handle object) { return text_of(nb::repr(object)); }

inline std::string class_name(nb::handle type) { return text_of(type.attr("__name__")); }

}  // namespace fusee::detail::python
