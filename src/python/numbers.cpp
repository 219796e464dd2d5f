#include "python/numbers.h"

#include "core/element.h"
#include "core/text.h"
#include "fusee/error.h"
#include "python/numpy_arrays.h"
#include "python/torch_tensors.h"

namespace fusee::detail::python {
namespace {

// An array's whole float as an int, and a `torch.dtype` as the int that TorchScript has for it.
nb::object as_integer(nb::object number, bool was_array) {
  if (was_array && PyFloat_Check(number.ptr()) && nb::cast<bool>(number.attr("is_integer")())) {
    return own(PyNumber_Long(number.ptr()));
  }
  const nb::handle torch = imported("torch");
  if (!torch.is_valid() || torch.is_none() || !nb::isinstance(number, torch.attr("dtype"))) {
    return number;
  }
  return nb::module_::import_("fusee._capture.frontends.script.dtypes")
      .attr("CODES")
      .attr("get")(number, number);
}

}  // namespace

Tensor from_number(nb::handle value, DType dtype, const std::string& label, bool floats_alone) {
  nb::object number = nb::borrow(value);
  const bool is_array = is_torch_tensor(value) || is_numpy_array(value) || is_numpy_scalar(value);
  if (is_torch_tensor(value)) refuse_overriding_subclass(value, label);
  if (is_array) refuse_array_subclass(value, label);
  if (is_array && nb::cast<int>(value.attr("ndim")) == 0) number = value.attr("item")();
  if (is_integer(dtype) && !PyLong_Check(number.ptr())) number = as_integer(number, is_array);
  PyObject* object = number.ptr();
  const bool is_bool = PyBool_Check(object);
  if (dtype == boolean && (is_bool || (is_array && PyNumber_Check(object) != 0))) {
    return scalar_tensor(boolean, PyObject_IsTrue(object) == 1);
  }
  if (floats_alone && PyLong_Check(object)) {
    throw InputError(cat(label, " is of type ", class_name(number.type()),
                         ", which would give results of other types than the float that the ",
                         "model was compiled for. Pass a float."));
  }
  if (is_floating(dtype) && (PyFloat_Check(object) || PyLong_Check(object))) {
    const double real = PyFloat_AsDouble(object);
    if (PyErr_Occurred() == nullptr) return scalar_tensor(dtype, real);
  } else if (is_integer(dtype) && PyLong_Check(object) && !is_bool) {
    const int64_t integer = PyLong_AsLongLong(object);
    if (PyErr_Occurred() == nullptr) return scalar_tensor(dtype, integer);
  }
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    throw InputError(cat(label, " does not fit in ", dtype, '.'));
  }
  const char* kind = dtype == boolean ? "a bool" : is_integer(dtype) ? "an int" : "a float";
  throw InputError(cat(label, " is of type ", class_name(number.type()),
                       ", but the model was compiled for ", kind, '.'));
}

std::optional<uint64_t> seed_from_torch() {
  const nb::handle torch = imported("torch");
  if (!torch.is_valid() || torch.is_none()) return std::nullopt;
  const nb::object drawn = torch.attr("randint")(std::numeric_limits<int64_t>::max(), nb::tuple(),
                                                 nb::arg("device") = "cpu");
  return nb::cast<uint64_t>(drawn.attr("item")());
}

}  // namespace fusee::detail::python
