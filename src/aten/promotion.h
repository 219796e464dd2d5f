#pragma once

// PyTorch's rules for mixing dtypes.

#include "ir/builder.h"

namespace fusee::detail::aten {

// A tensor, or a Python number held as a 0-d bool, int64, float64 or complex128.
struct Operand {
  Value value;
  bool is_number = false;
};

// `torch.promote_types`.
DType promote_types(DType a, DType b);

// `torch.result_type`: a 0-d tensor, and then a number, only counts if it is of a higher kind
// (bool, integer, floating, complex) than the rest.
DType result_type(std::span<const Operand> operands);

// The dtype itself if it is floating or complex, or else float32.
constexpr DType inexact(DType dtype) {
  return is_floating(dtype) || is_complex(dtype) ? dtype : f32;
}

// An operand in the dtype that PyTorch computes results of `dtype` in. A number does not pass
// through a half type on its way there.
Value for_arithmetic(const Operand& operand, DType dtype);

}  // namespace fusee::detail::aten
