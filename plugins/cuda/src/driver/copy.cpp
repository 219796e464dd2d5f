#include "driver/copy.h"

#include <bit>

#include "core/text.h"
#include "driver/context.h"
#include "driver/launcher.h"

namespace fusee::detail::cuda {
namespace {

// One more than a tensor has, for the parts of an element that is moved in several.
constexpr size_t most_axes = max_rank + 1;

// One kernel serves every dtype and rank. Axes are innermost first, and strides count bytes.
KernelPtr strided_copy_kernel() {
  std::string parameters;
  std::string steps;
  for (size_t axis = 0; axis < most_axes; ++axis) {
    parameters += cat(",\n    i64 size", axis, ", i64 from", axis, ", i64 to", axis);
    steps +=
        cat("    if (rank > ", axis, ") step(size", axis, ", from", axis, ", to", axis, ");\n");
  }
  return std::make_shared<Kernel>(Kernel{
      "strided_copy", cat(R"(#include "base.cuh"

extern "C" __global__ void strided_copy(const char* from, char* to, i64 from_bytes, i64 to_bytes,
    i64 count, i64 rank)",
                          parameters, R"() {
  await_earlier_kernels();
  const i64 threads = i64(gridDim.x) * blockDim.x;
  for (i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x; index < count; index += threads) {
    const char* source = from;
    char* target = to;
    i64 rest = index;
    const auto step = [&](i64 size, i64 from_stride, i64 to_stride) {
      source += rest % size * from_stride;
      target += rest % size * to_stride;
      rest /= size;
    };
)",
                          steps, R"(    const i64 bits = from_bytes == 1   ? *(const i8*)source
                     : from_bytes == 2 ? *(const i16*)source
                     : from_bytes == 4 ? *(const i32*)source
                                       : *(const i64*)source;
    if (to_bytes == 1) *(i8*)target = i8(bits);
    if (to_bytes == 2) *(i16*)target = i16(bits);
    if (to_bytes == 4) *(i32*)target = i32(bits);
    if (to_bytes == 8) *(i64*)target = bits;
  }
}
)")});
}

void copy_by_kernel(Gpu& gpu, const Tensor& from, const Tensor& to, cu::Stream stream) {
  static const KernelPtr& kernel = *new KernelPtr(strided_copy_kernel());
  Dims shape = from.shape();
  std::array<Dims, 2> strides = {from.strides(), to.strides()};
  merge_axes(shape, strides);
  const int64_t from_size = element_size(from.dtype());
  const int64_t to_size = element_size(to.dtype());

  // An access must be aligned to its size, which a complex number need not be.
  const auto addresses =
      reinterpret_cast<uint64_t>(from.data()) | reinterpret_cast<uint64_t>(to.data());
  const int64_t part = int64_t{1} << std::countr_zero(addresses | from_size | 8);
  const int64_t parts = from_size == to_size ? from_size / part : 1;
  const int64_t count = from.numel() * parts;

  Launch launch{.kernel = kernel};
  launch.grid[0] =
      std::min<int64_t>((count - 1) / launch.threads + 1, gpu.target().processors * 32);
  auto& arguments = launch.arguments;
  arguments = {Ref{0},          Ref{1}, from_size / parts,
               to_size / parts, count,  std::ssize(shape) + (parts > 1 ? 1 : 0)};
  const size_t total = arguments.size() + 3 * most_axes;
  if (parts > 1) arguments.insert(arguments.end(), {parts, part, part});
  for (size_t axis = shape.size(); axis-- > 0;) {
    arguments.insert(arguments.end(),
                     {shape[axis], strides[0][axis] * from_size, strides[1][axis] * to_size});
  }
  arguments.resize(total, int64_t{0});

  Launcher launcher;
  launcher.buffers = {from.data<std::byte>(), to.data<std::byte>()};
  launcher.launch(launch, gpu.function(launch), stream, false);
}

Tensor temporary(Gpu& gpu, DType dtype, const Dims& shape) {
  std::shared_ptr<void> memory = gpu.allocate(shape.product() * element_size(dtype));
  void* data = memory.get();
  return {dtype, shape, dense_strides(shape), data, std::move(memory), gpu.device()};
}

void copy_on_device(Gpu& gpu, const Tensor& from, const Tensor& to, cu::Stream stream) {
  if (may_overlap(from, to)) {
    const Tensor between = temporary(gpu, from.dtype(), from.shape());
    copy_on_device(gpu, from, between, stream);
    copy_on_device(gpu, between, to, stream);
  } else if (from.dtype() == to.dtype() && from.is_dense() && to.is_dense()) {
    driver().copy_on_device(to.data(), from.data(), from.bytes(), stream);
  } else {
    copy_by_kernel(gpu, from, to, stream);
  }
}

void copy_to_device(Gpu& gpu, Staging& staging, const Tensor& from, const Tensor& to,
                    cu::Stream stream) {
  const bool direct = from.dtype() == to.dtype() && to.is_dense();
  const Tensor target = direct ? to : temporary(gpu, from.dtype(), from.shape());
  if (from.bytes() <= Staging::most_bytes) {
    staging.upload(from, target.data(), stream);
  } else {
    const Tensor source = from.dense();
    driver().copy_to_device(target.data(), source.data(), source.bytes(), stream);
    driver().synchronise_stream(stream);
  }
  if (!direct) copy_by_kernel(gpu, target, to, stream);
}

void copy_to_host(Gpu& gpu, const Tensor& from, const Tensor& to, cu::Stream stream) {
  const bool direct = from.dtype() == to.dtype() && from.is_dense();
  const Tensor source = direct ? from : temporary(gpu, to.dtype(), to.shape());
  if (!direct) copy_by_kernel(gpu, from, source, stream);
  const Tensor target = to.is_dense() ? to : Tensor::empty(to.dtype(), to.shape());
  driver().copy_to_host(target.data(), source.data(), source.bytes(), stream);
  driver().synchronise_stream(stream);
  if (!to.is_dense()) to.copy_from(target);
}

}  // namespace

void copy_tensor(Gpu& gpu, Staging& staging, const Tensor& from, const Tensor& to,
                 cu::Stream stream) {
  if (from.numel() == 0) return;
  const ContextScope scope(gpu.context());
  if (!from.device().is_cpu() && !to.device().is_cpu()) {
    copy_on_device(gpu, from, to, stream);
  } else if (is_capturing(stream)) {
    throw UnsupportedError(
        "This call moves data between the host and the GPU, so it cannot be captured in a CUDA "
        "graph. Call the model outside the capture: it replays a graph of its own.");
  } else if (from.device().is_cpu()) {
    copy_to_device(gpu, staging, from, to, stream);
  } else {
    copy_to_host(gpu, from, to, stream);
  }
}

}  // namespace fusee::detail::cuda
