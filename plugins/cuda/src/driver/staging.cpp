#include "driver/staging.h"

#include "core/strides.h"

namespace fusee::detail::cuda {

// All at once, because pinning memory is slow and may wait for the device.
void Staging::allocate() {
  void* memory = nullptr;
  driver().allocate_host(&memory, buffers_.size() * most_bytes, 0);
  memory_ = own(memory, context_, driver().free_host);
  for (size_t index = 0; index < buffers_.size(); ++index) {
    buffers_[index].data = static_cast<std::byte*>(memory) + index * most_bytes;
    buffers_[index].uploaded = make_event(context_);
  }
}

void Staging::upload(const Tensor& from, void* to, cu::Stream stream) {
  const Driver& api = driver();
  const SetupScope scope(context_);
  std::call_once(allocated_, &Staging::allocate, this);
  Buffer& buffer = buffers_[next_++ % buffers_.size()];
  const std::scoped_lock lock(buffer.mutex);
  api.synchronise_event(buffer.uploaded.get());  // One that was never recorded counts as done.
  const Dims& shape = from.shape();
  Tensor(from.dtype(), shape, dense_strides(shape), buffer.data, nullptr).copy_from(from);
  api.copy_to_device(to, buffer.data, from.bytes(), stream);
  api.record_event(buffer.uploaded.get(), stream);
}

}  // namespace fusee::detail::cuda
