#pragma once

// PyTorch's tensors, reached through DLPack so that nothing links libtorch.

#include "fusee/tensor.h"
#include "python/dlpack.h"
#include "python/objects.h"

namespace fusee::detail::python {

// Does not import torch: if nobody else has, there is no such tensor.
bool is_torch_tensor(nb::handle object);

// Throws `InputError` for a tensor whose class changes what operators do with it.
void refuse_overriding_subclass(nb::handle object, const std::string& label);

// The tensor's own memory, valid while `object` lives, or a copy that the result owns if PyTorch
// has yet to negate or conjugate the elements. Errors call the tensor `label`.
Tensor from_torch(nb::handle object, const std::string& label);

// As `from_torch`, but the tensor may also be on a GPU.
Tensor from_torch_anywhere(nb::handle object, const std::string& label);

// A tensor that keeps `object` alive, and may be dropped without the GIL.
Tensor held_torch_tensor(nb::object object, const std::string& label);

// Whether it is the whole of one that `held_torch_tensor` gave.
bool is_held_torch_tensor(const Tensor& tensor);

// One on a GPU must be a held one.
nb::object to_torch(Tensor tensor);

// Sizes or strides, as PyTorch's functions take them.
nb::object tuple_of(std::span<const int64_t> values);

// Whether PyTorch can describe the tensor, lazy negation aside, without copying or allocating.
bool view_torch(nb::handle object, dlpack::View& view);

// Nothing if the elements are on another device, or of a type that Fusee lacks.
std::optional<DType> host_dtype(const dlpack::View& view);

}  // namespace fusee::detail::python
