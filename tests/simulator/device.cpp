// Errors, devices and contexts.

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "calls.h"

namespace simulator {
namespace {

struct Refusal {
  Result result;
  std::string reason;
};

// These have no destructors, for the destructors of others may still call the driver.
thread_local void* contexts[64];
thread_local size_t depth;
thread_local char last_reason[512];

int device_count() { return setting("FUSEE_SIMULATOR_DEVICES", 1); }

}  // namespace

thread_local bool reads_pageable_memory;

void refuse(Result result, const std::string& reason) { throw Refusal{result, reason}; }

Result call(const std::function<void()>& body) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  try {
    expect(!std::exchange(reads_pageable_memory, false),
           "an upload from pageable memory was not waited for");
    body();
    return Result::success;
  } catch (const Refusal& refusal) {
    snprintf(last_reason, sizeof(last_reason), "%s", refusal.reason.c_str());
    if (!refusal.reason.empty()) fprintf(stderr, "CUDA simulator: %s\n", refusal.reason.c_str());
    return refusal.result;
  }
}

Result call_in_context(const std::function<void()>& body) {
  return call([&] {
    expect(depth > 0, "no context is current", Result::invalid_context);
    body();
  });
}

long setting(const char* variable, long otherwise) {
  const char* text = getenv(variable);
  return text ? strtol(text, nullptr, 10) : otherwise;
}

extern "C" {

Result cuInit(unsigned) { return device_count() > 0 ? Result::success : Result::no_device; }

Result cuGetErrorName(Result result, const char** name) {
  *name = result == Result::out_of_memory ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_SIMULATED";
  return Result::success;
}

Result cuGetErrorString(Result result, const char** text) {
  *text = result == Result::out_of_memory ? "out of memory" : last_reason;
  return Result::success;
}

Result cuDriverGetVersion(int* version) {
  return call([&] { *version = 13000; });
}

Result cuDeviceGetCount(int* count) {
  return call([&] { *count = device_count(); });
}

Result cuDeviceGet(int* device, int index) {
  *device = index;
  return index >= 0 && index < device_count() ? Result::success : Result::invalid_device;
}

Result cuDeviceGetName(char* name, int bytes, int) {
  return call([&] { snprintf(name, bytes, "Simulated H100"); });
}

Result cuDeviceGetAttribute(int* value, int attribute, int) {
  return call([&] {
    const std::map<int, int> known = {{16, 132}, {75, 9}, {76, 0}, {97, most_shared_bytes}};
    expect(known.contains(attribute), "a device attribute that is not simulated");
    *value = known.at(attribute);
  });
}

Result cuDevicePrimaryCtxRetain(void** context, int device) {
  return call([&] { *context = reinterpret_cast<void*>(device + 1L); });
}

Result cuCtxGetCurrent(void** context) {
  return call([&] { *context = depth > 0 ? contexts[depth - 1] : nullptr; });
}

Result cuCtxPushCurrent_v2(void* context) {
  return call([&] {
    expect(depth < std::size(contexts), "contexts are pushed and not popped");
    contexts[depth++] = context;
  });
}

Result cuCtxPopCurrent_v2(void** context) {
  return call_in_context([&] {
    --depth;
    if (context) *context = contexts[depth];
  });
}

Result cuCtxSynchronize() {
  return call_in_context([] {});
}

}  // extern "C"

}  // namespace simulator
