#include "python/errors.h"

#include <cstring>

#include "core/out_of_memory.h"
#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::python {
namespace {

nb::handle base_error;
nb::handle unsupported_error;
nb::handle input_error;
nb::handle format_error;
nb::handle out_of_memory_error;

nb::handle define(nb::module_& module, const char* name, nb::handle base, const char* doc) {
  const std::string qualified = cat("fusee.", name);
  const nb::object type =
      own(PyErr_NewExceptionWithDoc(qualified.c_str(), doc, base.ptr(), nullptr));
  module.attr(name) = type;
  return keep_forever(type);
}

void raise(nb::handle type, const std::exception& error) {
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "backslashreplace"));
  if (message.is_valid()) PyErr_SetObject(type.ptr(), message.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const UnsupportedError& error) {
    raise(unsupported_error, error);
  } catch (const InputError& error) {
    raise(input_error, error);
  } catch (const FormatError& error) {
    raise(format_error, error);
  } catch (const OutOfMemory& error) {
    raise(out_of_memory_error, error);
  } catch (const Error& error) {
    raise(base_error, error);
  }
}

}  // namespace

void bind_errors(nb::module_& module) {
  base_error = define(module, "Error", PyExc_Exception, "The base of every error of Fusee's.");
  unsupported_error = define(module, "UnsupportedError", base_error,
                             "The program needs operators or features that Fusee lacks.");
  input_error = define(module, "InputError", base_error, "The arguments do not fit the model.");
  format_error = define(module, "FormatError", base_error, "A file is malformed.");
  out_of_memory_error =
      define(module, "OutOfMemoryError", nb::make_tuple(base_error, nb::handle(PyExc_MemoryError)),
             "There is no room for a tensor, or for a call's working memory.");
  nb::register_exception_translator(translate);
}

void raise_current() noexcept {
  try {
    translate(std::current_exception(), nullptr);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    raise(base_error, error);
  }
}

}  // namespace fusee::detail::python
