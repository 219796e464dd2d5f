#include "driver/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>

#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::cuda {
namespace {

static_assert(sizeof(cu::DependentLaunch) == 72 && sizeof(cu::LaunchConfig) == 56 &&
              sizeof(cu::KernelNode) == 72);

constexpr const char* file_name = "libcuda.so.1";

std::atomic<bool> forked = false;

void* library() {
  static void* const handle = [] {
    void* opened = dlopen(file_name, RTLD_NOW | RTLD_LOCAL);
    if (opened == nullptr) {
      throw Error(cat("There is no NVIDIA driver here, so no GPU can be used (", dlerror(), ")."));
    }
    return opened;
  }();
  return handle;
}

std::string explain(const Driver& api, cu::Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  api.error_name.attempt(result, &name);
  api.error_text.attempt(result, &text);
  return name != nullptr && text != nullptr ? cat(text, " (", name, ')') : cat("error ", result);
}

Driver start() {
  const Driver api;
  const cu::Result result = api.init.attempt(0);
  if (result == cu::no_device) {
    throw Error("The NVIDIA driver finds no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.");
  }
  if (result != cu::success) {
    throw Error(cat("The NVIDIA driver did not start: ", explain(api, result), '.',
                    result == cu::not_initialised
                        ? " A process cannot use CUDA if it was forked from one that had."
                        : ""));
  }
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return api;
}

}  // namespace

void* driver_symbol(const char* name) {
  void* symbol = dlsym(library(), name);
  if (symbol == nullptr) {
    throw Error(cat("The NVIDIA driver lacks ", name, ". Fusee needs one for CUDA 12.4 or later."));
  }
  return symbol;
}

const Driver& driver() {
  if (forked.load(std::memory_order_relaxed)) {
    throw Error(
        "This process was forked from one that had used the GPU, and CUDA does not survive a "
        "fork. Start workers with the \"spawn\" method.");
  }
  static const Driver api = start();
  return api;
}

int driver_release() {
  void* opened = dlopen(file_name, RTLD_NOW | RTLD_LOCAL);
  void* symbol = opened != nullptr ? dlsym(opened, "cuDriverGetVersion") : nullptr;
  int version = 0;
  if (symbol != nullptr) reinterpret_cast<cu::Result (*)(int*)>(symbol)(&version);
  return version / 1000;
}

void fail(cu::Result result, const char* call, std::string_view subject) {
  throw Error(cat(call, " failed", subject.empty() ? "" : " for ", subject, ": ",
                  explain(driver(), result), '.'));
}

}  // namespace fusee::detail::cuda
