#pragma once

// The part of libcuda's ABI that Fusee uses, as CUDA 12.4 and later have it.

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace fusee::detail::cuda {

namespace cu {

using Result = int;
inline constexpr Result success = 0;
inline constexpr Result out_of_memory = 2;
inline constexpr Result not_initialised = 3;
inline constexpr Result no_device = 100;

using Context = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Event = struct OpaqueEvent*;
using Graph = struct OpaqueGraph*;
using Node = struct OpaqueNode*;
using GraphExec = struct OpaqueGraphExec*;
using Stream = void*;

enum class DeviceAttribute : int { processors = 16, major = 75, minor = 76, shared_bytes = 97 };
enum class FunctionAttribute : int { most_dynamic_shared_bytes = 8 };
enum class CaptureMode : int { relaxed = 2 };
enum class CaptureStatus : int { none = 0, active = 1, invalidated = 2 };
enum class NodeType : int { kernel = 0 };

inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_without_timing = 2;
inline constexpr unsigned record_external = 1;
inline constexpr unsigned host_memory_mapped = 2;
inline constexpr unsigned set_dependencies = 1;

// A CUlaunchAttribute for CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION.
struct DependentLaunch {
  int id = 6;
  alignas(8) int allowed = 1;
  char rest_of_union[60] = {};
};

struct Geometry {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
};

// CUlaunchConfig.
struct LaunchConfig {
  Geometry geometry;
  Stream stream;
  const DependentLaunch* attributes;
  unsigned attribute_count;
};

// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNode {
  Function function;
  Geometry geometry;
  void** arguments;
  void** extra = nullptr;
  void* kernel = nullptr;
  Context context = nullptr;
};

}  // namespace cu

// Throws an `Error` that names the call, what it was for, and the driver's reason.
[[noreturn]] void fail(cu::Result result, const char* call, std::string_view subject = {});

// A function of the driver's. Calling it throws if it fails; `attempt` gives the result instead.
template <class... Arguments>
struct Entry {
  const char* name;
  cu::Result (*attempt)(Arguments...) = nullptr;

  void operator()(Arguments... arguments) const { about({}, arguments...); }

  void about(std::string_view subject, Arguments... arguments) const {
    if (const cu::Result result = attempt(arguments...)) fail(result, name, subject);
  }
};

// The address of a symbol, or an `Error`.
void* driver_symbol(const char* name);

// Device addresses are declared as pointers, which are passed as a CUdeviceptr is.
struct Driver {
  template <class... Arguments>
  struct Bound : Entry<Arguments...> {
    explicit Bound(const char* symbol)
        : Entry<Arguments...>{
              symbol, reinterpret_cast<cu::Result (*)(Arguments...)>(driver_symbol(symbol))} {}
  };

  Bound<unsigned> init{"cuInit"};
  Bound<cu::Result, const char**> error_name{"cuGetErrorName"};
  Bound<cu::Result, const char**> error_text{"cuGetErrorString"};

  Bound<int*> device_count{"cuDeviceGetCount"};
  Bound<int*, int> device{"cuDeviceGet"};
  Bound<char*, int, int> device_name{"cuDeviceGetName"};
  Bound<int*, cu::DeviceAttribute, int> device_attribute{"cuDeviceGetAttribute"};

  Bound<cu::Context*, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
  Bound<cu::Context*> current_context{"cuCtxGetCurrent"};
  Bound<cu::Context> push_context{"cuCtxPushCurrent_v2"};
  Bound<cu::Context*> pop_context{"cuCtxPopCurrent_v2"};
  Bound<> synchronise_context{"cuCtxSynchronize"};

  Bound<void**, size_t> allocate{"cuMemAlloc_v2"};
  Bound<void*> free{"cuMemFree_v2"};  // Waits for the device's work.
  Bound<size_t*, size_t*> memory_info{"cuMemGetInfo_v2"};
  Bound<void**, size_t, unsigned> allocate_host{"cuMemHostAlloc"};
  Bound<void**, void*, unsigned> host_memory_on_device{"cuMemHostGetDevicePointer_v2"};
  Bound<void*> free_host{"cuMemFreeHost"};
  Bound<void*, const void*, size_t, cu::Stream> copy_to_device{"cuMemcpyHtoDAsync_v2"};
  Bound<void*, const void*, size_t, cu::Stream> copy_to_host{"cuMemcpyDtoHAsync_v2"};
  Bound<void*, const void*, size_t, cu::Stream> copy_on_device{"cuMemcpyDtoDAsync_v2"};
  Bound<void*, unsigned char, size_t, cu::Stream> fill{"cuMemsetD8Async"};

  Bound<cu::Module*, const void*> load_module{"cuModuleLoadData"};
  Bound<cu::Function*, cu::Module, const char*> module_function{"cuModuleGetFunction"};
  Bound<cu::Function, cu::FunctionAttribute, int> set_function_attribute{"cuFuncSetAttribute"};
  Bound<const cu::LaunchConfig*, cu::Function, void**, void**> launch{"cuLaunchKernelEx"};

  Bound<cu::Stream*, unsigned> create_stream{"cuStreamCreate"};
  Bound<cu::Stream, unsigned long long*> stream_id{"cuStreamGetId"};
  Bound<cu::Stream> synchronise_stream{"cuStreamSynchronize"};
  Bound<cu::Stream, cu::Event, unsigned> wait_for_event{"cuStreamWaitEvent"};

  Bound<cu::Event*, unsigned> create_event{"cuEventCreate"};
  Bound<cu::Event> destroy_event{"cuEventDestroy_v2"};
  Bound<cu::Event, cu::Stream> record_event{"cuEventRecord"};
  Bound<cu::Event, cu::Stream, unsigned> record_event_with_flags{"cuEventRecordWithFlags"};
  Bound<cu::Event> synchronise_event{"cuEventSynchronize"};
  Bound<float*, cu::Event, cu::Event> elapsed_milliseconds{"cuEventElapsedTime"};

  Bound<cu::CaptureMode*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
  Bound<cu::Stream, cu::CaptureMode> begin_capture{"cuStreamBeginCapture_v2"};
  Bound<cu::Stream, cu::Graph*> end_capture{"cuStreamEndCapture"};
  Bound<cu::Stream, cu::CaptureStatus*> is_capturing{"cuStreamIsCapturing"};
  Bound<cu::Stream, cu::CaptureStatus*, uint64_t*, cu::Graph*, const cu::Node**, size_t*>
      capture_info{"cuStreamGetCaptureInfo_v2"};
  Bound<cu::Stream, cu::Node*, size_t, unsigned> update_capture_dependencies{
      "cuStreamUpdateCaptureDependencies"};

  Bound<cu::Node, cu::NodeType*> node_type{"cuGraphNodeGetType"};
  Bound<cu::Graph> destroy_graph{"cuGraphDestroy"};
  Bound<cu::GraphExec*, cu::Graph, unsigned long long> instantiate{"cuGraphInstantiateWithFlags"};
  Bound<cu::GraphExec, cu::Node, const cu::KernelNode*> set_kernel_node{
      "cuGraphExecKernelNodeSetParams_v2"};
  Bound<cu::GraphExec, cu::Stream> launch_graph{"cuGraphLaunch"};
  Bound<cu::GraphExec> destroy_graph_exec{"cuGraphExecDestroy"};
};

// Loads and initialises the driver at first. Throws an `Error` if there is none, if it finds no
// device, or in a process forked from one that had used it.
const Driver& driver();

// The latest major release of CUDA that the driver supports, such as 12, or 0 if there is no
// driver. This does not initialise the driver, so the process may still fork.
int driver_release();

}  // namespace fusee::detail::cuda
