#include "aten/promotion.h"

#include "fusee/error.h"

namespace fusee::detail::aten {
namespace {

int kind(DType dtype) {
  if (is_complex(dtype)) return 3;
  if (is_floating(dtype)) return 2;
  return is_integer(dtype) ? 1 : 0;
}

using Maybe = std::optional<DType>;

Maybe combine(Maybe stronger, Maybe weaker) {
  if (!stronger || !weaker) return stronger ? stronger : weaker;
  if (kind(*weaker) <= kind(*stronger)) return stronger;
  if (is_floating(*stronger)) return *stronger == f64 ? c128 : c64;
  return weaker;
}

}  // namespace

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (a > b) std::swap(a, b);
  if (a == f64 && b == c64) return c128;
  if (a == f16 && b == bf16) return f32;
  if (!is_integer(a) || !is_integer(b)) return b;
  if ((is_unsigned(a) && a != u8) || is_unsigned(b)) {
    throw Error(cat("PyTorch does not promote ", a, " with ", b));
  }
  return a == u8 && b == i8 ? i16 : b;
}

DType result_type(std::span<const Operand> operands) {
  Maybe tensors;
  Maybe zero_dimensional;
  Maybe numbers;
  for (const auto& [value, is_number] : operands) {
    DType dtype = value.dtype();
    if (is_number && is_floating(dtype)) dtype = f32;
    if (is_number && is_complex(dtype)) dtype = c64;
    Maybe& tier = is_number ? numbers : (value.rank() == 0 ? zero_dimensional : tensors);
    tier = tier ? promote_types(*tier, dtype) : dtype;
  }
  return combine(tensors, combine(zero_dimensional, numbers)).value();
}

Value for_arithmetic(const Operand& operand, DType dtype) {
  return convert(operand.is_number ? operand.value : convert(operand.value, dtype),
                 compute_dtype(dtype));
}

}  // namespace fusee::detail::aten
