#pragma once

#include "driver/gpu.h"
#include "driver/staging.h"

namespace fusee::detail::cuda {

// What `Accelerator::copy` does.
void copy_tensor(Gpu& gpu, Staging& staging, const Tensor& from, const Tensor& to,
                 cu::Stream stream);

}  // namespace fusee::detail::cuda
