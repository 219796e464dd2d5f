// Stands in for libcudnn.so.9, and has the real cuDNN plan for an H100 that is only described to
// it. No plan runs: "executing" one fills its result with its first input's first byte, which is
// what a trial expects of zeros and of NaN. Calls that are not defined here go straight to cuDNN.

#include <cudnn_graph.h>
#include <dlfcn.h>

#include <algorithm>
#include <string_view>
#include <vector>

extern "C" int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream);
extern "C" int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void* stream);

namespace {

constexpr std::string_view h100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0,
  "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132,
  "warpSize": 32, "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32, "regsPerBlock": 65536,
  "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152,
  "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "l2CacheSize": 52428800, "totalGlobalMem": 85000000000, "smClockRateKHz": 1980000,
  "memClockRateKHz": 2619000})";

cudnnStatus_t set_in_cudnn(void* descriptor, cudnnBackendAttributeName_t name,
                           cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  static void* const address =
      dlsym(dlopen("libcudnn_graph.so.9", RTLD_NOW | RTLD_NOLOAD), "cudnnBackendSetAttribute");
  return reinterpret_cast<decltype(&cudnnBackendSetAttribute)>(address)(descriptor, name, type,
                                                                        count, values);
}

template <class T>
std::vector<T> get(void* descriptor, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, size_t most = 1) {
  std::vector<T> values(most);
  int64_t count = 0;
  cudnnBackendGetAttribute(descriptor, name, type, values.size(), &count, values.data());
  values.resize(count);
  return values;
}

void* gpu;

// Of the latest graph and the latest call, which is enough for a trial.
int64_t result_id;
size_t result_bytes;
std::vector<void*> addresses;
std::vector<int64_t> ids;

void note_result(void* tensor) {
  result_id = get<int64_t>(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64).at(0);
  const auto type = get<cudnnDataType_t>(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE);
  result_bytes = type.at(0) == CUDNN_DATA_DOUBLE ? 8 : type.at(0) == CUDNN_DATA_FLOAT ? 4 : 2;
  for (const int64_t size :
       get<int64_t>(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, CUDNN_DIM_MAX)) {
    result_bytes *= size;
  }
}

}  // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &gpu);
  set_in_cudnn(gpu, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, h100.size(),
               h100.data());
  *handle = static_cast<cudnnHandle_t>(gpu);
  return cudnnBackendFinalize(gpu);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnBackendSetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  const auto describe_gpu = [&](cudnnBackendAttributeName_t attribute) {
    return set_in_cudnn(descriptor, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &gpu);
  };
  const auto* pointers = static_cast<void* const*>(values);
  const auto* numbers = static_cast<const int64_t*>(values);
  switch (name) {
    case CUDNN_ATTR_OPERATIONGRAPH_HANDLE:
      return CUDNN_STATUS_SUCCESS;
    case CUDNN_ATTR_EXECUTION_PLAN_HANDLE:
      return describe_gpu(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    case CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH:
      describe_gpu(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
      break;
    case CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y:
    case CUDNN_ATTR_OPERATION_POINTWISE_YDESC:
    case CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC:
      note_result(pointers[0]);
      break;
    case CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS:
      addresses.assign(pointers, pointers + count);
      break;
    case CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS:
      ids.assign(numbers, numbers + count);
      break;
    default:
      break;
  }
  return set_in_cudnn(descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, void*, void*) {
  void* result = addresses.at(std::ranges::find(ids, result_id) - ids.begin());
  unsigned char byte = 0;
  const bool failed = cuMemcpyDtoHAsync_v2(&byte, addresses.at(0), 1, nullptr) != 0 ||
                      cuMemsetD8Async(result, byte, result_bytes, nullptr) != 0;
  return failed ? CUDNN_STATUS_EXECUTION_FAILED : CUDNN_STATUS_SUCCESS;
}
