#pragma once

// Between ExecuTorch's values and Fusee's tensors.

#include <executorch/runtime/core/evalue.h>

#include "fusee/tensor.h"

namespace fusee::detail::delegate {

// A view of a tensor, in whatever dim order, or a number as a tensor with no axes.
Tensor tensor_of(const executorch::runtime::EValue& value);

// Gives the tensor in `output` the result's sizes and elements.
void write_result(const Tensor& result, const executorch::runtime::EValue& output);

}  // namespace fusee::detail::delegate
