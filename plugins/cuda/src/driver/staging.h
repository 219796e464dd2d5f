#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "driver/context.h"
#include "fusee/tensor.h"

namespace fusee::detail::cuda {

// Pinned buffers that small uploads go through in turn, so that they need not wait for the stream.
// The driver does not promise to have read even pageable memory when an asynchronous copy returns.
class Staging {
 public:
  // Up to this size, copying once more on the host costs less than waiting for the stream.
  static constexpr int64_t most_bytes = 256 * 1024L;

  explicit Staging(cu::Context context) : context_(context) {}

  // Copies a host tensor with any strides to dense memory on the GPU. `from` may change as soon as
  // this returns. It waits only if the next buffer's earlier upload is not yet done.
  void upload(const Tensor& from, void* to, cu::Stream stream);

 private:
  struct Buffer {
    std::mutex mutex;
    std::byte* data = nullptr;
    Owned<cu::Event> uploaded;
  };

  void allocate();

  cu::Context context_;
  std::once_flag allocated_;
  Owned<void*> memory_;
  std::array<Buffer, 32> buffers_;
  std::atomic<size_t> next_ = 0;
};

}  // namespace fusee::detail::cuda
