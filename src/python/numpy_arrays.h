#pragma once

#include "fusee/tensor.h"
#include "python/objects.h"

namespace fusee::detail::python {

bool is_numpy_array(nb::handle object);
bool is_numpy_scalar(nb::handle object);

// Throws `InputError` for an array that means more than its elements, as one with a mask or a unit
// does. Any other object passes.
void refuse_array_subclass(nb::handle object, const std::string& label);

// The array's own memory, valid while `object` lives, or a copy that the result owns if the
// elements are unaligned or in the other byte order. Errors call the array `label`.
Tensor from_numpy(nb::handle object, const std::string& label);

// The same, but float32 is rounded if bfloat16 is wanted, which NumPy lacks.
Tensor from_numpy(nb::handle object, const std::string& label, DType wanted);

bool is_writable_array(nb::handle object);

// NumPy has no bfloat16, so that is widened to float32.
nb::object to_numpy(Tensor tensor);

}  // namespace fusee::detail::python
