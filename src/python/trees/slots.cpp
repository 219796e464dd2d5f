#include "python/trees/slots.h"

#include <cstring>

#include "fusee/error.h"
#include "python/errors.h"

namespace fusee::detail::python::trees {

void raise_in_slot() noexcept {
  try {
    throw;
  } catch (const nb::builtin_exception& error) {
    const bool is_type_error = error.type() == nb::exception_type::type_error;
    PyErr_SetString(is_type_error ? PyExc_TypeError : PyExc_ValueError, error.what());
  } catch (...) {
    raise_current();
  }
}

void raise_missing_key(nb::handle key) {
  PyErr_SetObject(PyExc_KeyError, nb::make_tuple(key).ptr());
  throw nb::python_error();
}

PyTypeObject* define_type(nb::module_& module, PyType_Spec spec) {
  const nb::handle type = keep_forever(own(PyType_FromSpec(&spec)));
  module.attr(std::strrchr(spec.name, '.') + 1) = type;
  return reinterpret_cast<PyTypeObject*>(type.ptr());
}

}  // namespace fusee::detail::python::trees
