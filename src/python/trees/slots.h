#pragma once

// What the types that are written against Python's C API share.

#include "python/objects.h"

namespace fusee::detail::python::trees {

// Sets the Python exception for the C++ one that is being handled.
void raise_in_slot() noexcept;

template <class Action>
PyObject* object_slot(Action action) noexcept {
  try {
    return action().release().ptr();
  } catch (...) {
    raise_in_slot();
    return nullptr;
  }
}

template <class Action>
int status_slot(Action action) noexcept {
  try {
    action();
    return 0;
  } catch (...) {
    raise_in_slot();
    return -1;
  }
}

[[noreturn]] void raise_missing_key(nb::handle key);

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

// Adds the type to the module under the last part of its name.
PyTypeObject* define_type(nb::module_& module, PyType_Spec spec);

}  // namespace fusee::detail::python::trees
