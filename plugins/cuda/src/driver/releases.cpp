#include "driver/releases.h"

#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::cuda {

LibraryFiles nvrtc_files(int driver) {
  if (driver == 12) return {{"libnvrtc.so.12"}, "nvidia-cuda-nvrtc-cu12"};
  return {{"libnvrtc.so.13", "libnvrtc.so.12"}, "nvidia-cuda-nvrtc"};
}

LibraryFiles cublas_files(int driver) {
  if (driver == 12) return {{"libcublasLt.so.12"}, "nvidia-cublas-cu12"};
  return {{"libcublasLt.so.13", "libcublasLt.so.12"}, "nvidia-cublas"};
}

LibraryFiles cudnn_files(int driver) {
  return {{"libcudnn.so.9"}, driver == 12 ? "nvidia-cudnn-cu12" : "nvidia-cudnn-cu13"};
}

void check_cudnn_release(std::string_view path, int built_for, int driver) {
  if (driver == 0 || built_for <= driver) return;
  throw Error(cat(path, " is for CUDA ", built_for, ", but the NVIDIA driver is for CUDA ", driver,
                  ". Update the driver, or replace that cuDNN with `pip install ",
                  cudnn_files(driver).package, "`."));
}

}  // namespace fusee::detail::cuda
