#include "driver/gpu.h"

#include "core/text.h"
#include "driver/allocator.h"
#include "driver/copy.h"
#include "driver/kernels.h"

namespace fusee::detail::cuda {
namespace {

class OpenGpu final : public Gpu {
 public:
  OpenGpu(int index, std::string name, const Target& target, cu::Context context)
      : index_(index),
        name_(std::move(name)),
        target_(target),
        context_(context),
        allocator_(context),
        staging_(context),
        kernels_(context, target.architecture) {
    const SetupScope scope(context_);
    driver().create_stream(&uploads_, cu::stream_non_blocking);
  }

  Device device() const override { return Device::cuda(index_); }
  const Target& target() const override { return target_; }
  const std::string& name() const override { return name_; }
  cu::Context context() const override { return context_; }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    return allocator_.allocate(bytes, callers_queue().stream);
  }

  std::shared_ptr<void> reserve(int64_t bytes) override { return allocator_.reserve(bytes); }

  void copy(const Tensor& from, const Tensor& to) override {
    copy_tensor(*this, staging_, from, to, callers_queue().stream);
  }

  void synchronise() override {
    const SetupScope scope(context_);
    if (is_capturing(callers_queue().stream)) {
      throw UnsupportedError(
          "This call waits for the GPU, so it cannot be captured in a CUDA graph.");
    }
    driver().synchronise_stream(callers_queue().stream);
  }

  Tensor upload(const Tensor& tensor) override {
    const Tensor source = tensor.dense();
    std::shared_ptr<void> memory = reserve(source.bytes());
    void* data = memory.get();
    if (source.bytes() > 0) {
      const SetupScope scope(context_);
      driver().copy_to_device(data, source.data(), source.bytes(), uploads_);
      driver().synchronise_stream(uploads_);
    }
    const Dims& shape = source.shape();
    return {source.dtype(), shape, dense_strides(shape), data, std::move(memory), device()};
  }

  void prepare(std::span<const KernelPtr> kernels) override { kernels_.prepare(kernels); }

  cu::Function function(const Launch& launch) override {
    return kernels_.function(launch.kernel, launch.shared_bytes);
  }

  void in_context(const std::function<void()>& action) override {
    const SetupScope scope(context_);
    action();
  }

 private:
  int index_;
  std::string name_;
  Target target_;
  cu::Context context_;
  Allocator allocator_;
  Staging staging_;
  LoadedKernels kernels_;
  cu::Stream uploads_ = nullptr;
};

std::unique_ptr<Gpu> make_gpu(int index) {
  const Driver& api = driver();
  int count = 0;
  api.device_count(&count);
  if (index < 0 || index >= count) {
    throw Error(cat("There is no device cuda:", index, ": the NVIDIA driver finds ", count,
                    count == 1 ? " GPU." : " GPUs."));
  }
  int device = 0;
  api.device(&device, index);
  std::array<char, 256> name{};
  api.device_name(name.data(), name.size() - 1, device);
  const auto attribute = [&](cu::DeviceAttribute which) {
    int value = 0;
    api.device_attribute(&value, which, device);
    return value;
  };
  using enum cu::DeviceAttribute;
  const Target target{.architecture = attribute(major) * 10 + attribute(minor),
                      .processors = attribute(processors),
                      .shared_bytes = attribute(shared_bytes)};
  check_architecture(target.architecture, cat("cuda:", index, " (", name.data(), ')'));
  cu::Context context = nullptr;
  api.retain_primary_context(&context, device);
  return std::make_unique<OpenGpu>(index, name.data(), target, context);
}

}  // namespace

int gpu_count() {
  try {
    int count = 0;
    driver().device_count(&count);
    return count;
  } catch (const Error&) {
    return 0;
  }
}

Gpu& open_gpu(int index) {
  driver();  // After a fork, this throws before a lock that nobody will release is tried.
  static std::mutex mutex;
  // Never destroyed, as tensors may outlive static objects.
  static auto& gpus = *new std::map<int, std::unique_ptr<Gpu>>;
  const std::scoped_lock lock(mutex);
  auto found = gpus.find(index);
  if (found == gpus.end()) found = gpus.emplace(index, make_gpu(index)).first;
  return *found->second;
}

}  // namespace fusee::detail::cuda
