#pragma once

#include "fusee/tensor.h"

namespace fusee::detail {

// From a tensor's lowest address to its highest.
std::span<const std::byte> extent(const Tensor& tensor);

}  // namespace fusee::detail
