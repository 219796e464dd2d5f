#include "core/extent.h"

namespace fusee::detail {

std::span<const std::byte> extent(const Tensor& tensor) {
  if (tensor.numel() == 0) return {};
  int64_t low = 0;
  int64_t high = 1;
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (reach < 0 ? low : high) += reach;
  }
  const int64_t size = element_size(tensor.dtype());
  return {tensor.data<std::byte>() + low * size, static_cast<size_t>((high - low) * size)};
}

}  // namespace fusee::detail
