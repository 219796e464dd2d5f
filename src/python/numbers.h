#pragma once

// Python numbers on their way into a call.

#include <optional>

#include "fusee/tensor.h"
#include "python/objects.h"

namespace fusee::detail::python {

// A number, or a 0-d array or tensor, as a 0-d bool, int64 or float64. Any real number will do for
// a float, unless `floats_alone`. An int also takes an array of a whole value, or a `torch.dtype`;
// a bool takes any array.
Tensor from_number(nb::handle value, DType dtype, const std::string& label, bool floats_alone);

// A draw from PyTorch's default generator, if PyTorch has been imported.
std::optional<uint64_t> seed_from_torch();

}  // namespace fusee::detail::python
