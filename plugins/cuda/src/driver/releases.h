#pragma once

// Which builds of NVIDIA's libraries suit a driver. A driver runs code from its own major release
// of CUDA and from earlier ones. `driver` is that release, or 0 if there is no driver.

#include "driver/nvidia_library.h"

namespace fusee::detail::cuda {

LibraryFiles nvrtc_files(int driver);
LibraryFiles cublas_files(int driver);

// cuDNN's file has one name for every release, so `check_cudnn_release` has to follow.
LibraryFiles cudnn_files(int driver);

// Throws an `Error` if the cuDNN at `path`, built for the release `built_for`, needs a later
// driver.
void check_cudnn_release(std::string_view path, int built_for, int driver);

}  // namespace fusee::detail::cuda
