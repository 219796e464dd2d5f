#include "values.h"

#include <executorch/runtime/core/exec_aten/util/tensor_util.h>

#include <string>
#include <utility>

#include "fusee/values.h"

namespace fusee::detail::delegate {
namespace {

using executorch::aten::ScalarType;

constexpr std::pair<ScalarType, DType> dtypes[] = {
    {ScalarType::Float, f32},  {ScalarType::Long, i64},         {ScalarType::Bool, boolean},
    {ScalarType::Byte, u8},    {ScalarType::Char, i8},          {ScalarType::UInt16, u16},
    {ScalarType::Short, i16},  {ScalarType::UInt32, u32},       {ScalarType::Int, i32},
    {ScalarType::UInt64, u64}, {ScalarType::Half, f16},         {ScalarType::BFloat16, bf16},
    {ScalarType::Double, f64}, {ScalarType::ComplexFloat, c64}, {ScalarType::ComplexDouble, c128}};

DType dtype_for(ScalarType type) {
  for (const auto& [theirs, ours] : dtypes) {
    if (theirs == type) return ours;
  }
  throw InputError(std::string("Fusee has no dtype ") + executorch::runtime::toString(type) + '.');
}

Tensor view_of(const executorch::aten::Tensor& tensor) {
  Dims shape;
  Dims strides;
  for (const auto size : tensor.sizes()) shape.push_back(size);
  for (const auto stride : tensor.strides()) strides.push_back(stride);
  if (tensor.const_data_ptr() == nullptr && tensor.numel() > 0) {
    throw InputError("A tensor has no memory. Set each input and output that is not planned.");
  }
  return {dtype_for(tensor.scalar_type()), shape, strides, tensor.mutable_data_ptr()};
}

}  // namespace

Tensor tensor_of(const executorch::runtime::EValue& value) {
  if (value.isTensor()) return view_of(value.toTensor());
  if (value.isInt()) return make_tensor<int64_t>({}, {value.toInt()});
  if (value.isDouble()) return make_tensor<double>({}, {value.toDouble()});
  if (value.isBool()) return make_tensor<bool>({}, {value.toBool()});
  throw InputError("An argument is neither a tensor nor a number.");
}

void write_result(const Tensor& result, const executorch::runtime::EValue& output) {
  if (!output.isTensor()) throw InputError("An output is not a tensor.");
  executorch::aten::SizesType sizes[max_rank];
  bool fits = true;
  for (size_t axis = 0; axis < result.rank(); ++axis) {
    fits = fits && std::in_range<executorch::aten::SizesType>(result.shape()[axis]);
    sizes[axis] = static_cast<executorch::aten::SizesType>(result.shape()[axis]);
  }
  const executorch::aten::ArrayRef<executorch::aten::SizesType> shape(sizes, result.rank());
  if (!fits || executorch::runtime::resize_tensor(output.toTensor(), shape) !=
                   executorch::runtime::Error::Ok) {
    throw InputError("A result does not fit the memory that ExecuTorch planned for it.");
  }
  view_of(output.toTensor()).copy_from(result);
}

}  // namespace fusee::detail::delegate
