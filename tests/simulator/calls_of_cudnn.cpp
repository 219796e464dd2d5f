// What cuDNN needs of a driver to compile a kernel and make a plan of it. The kernel cannot run.

#include "calls.h"

namespace simulator {

extern "C" {

Result cuLibraryLoadData(const void** library, const void* image) {
  return call([&] { *library = image; });
}

Result cuLibraryGetKernel(const void** kernel, const void* library) {
  return call([&] { *kernel = library; });
}

Result cuKernelSetAttribute() { return Result::success; }
Result cuLibraryUnload() { return Result::success; }

// These have only to exist.
#define UNSUPPORTED(name) \
  Result name() { return Result::not_supported; }

UNSUPPORTED(cuCtxGetLimit)
UNSUPPORTED(cuCtxPopCurrent)
UNSUPPORTED(cuCtxPushCurrent)
UNSUPPORTED(cuGetExportTable)
UNSUPPORTED(cuKernelGetAttribute)
UNSUPPORTED(cuLaunchCooperativeKernel)
UNSUPPORTED(cuLaunchKernel)
UNSUPPORTED(cuLibraryLoadFromFile)
UNSUPPORTED(cuLinkAddData)
UNSUPPORTED(cuLinkComplete)
UNSUPPORTED(cuLinkCreate)
UNSUPPORTED(cuLinkDestroy)
UNSUPPORTED(cuOccupancyMaxPotentialClusterSize)
UNSUPPORTED(cuStreamGetCtx)

}  // extern "C"

}  // namespace simulator
