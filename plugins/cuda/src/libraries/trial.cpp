#include "libraries/trial.h"

#include <limits>

#include "core/checked.h"
#include "driver/context.h"

namespace fusee::detail::cuda {
namespace {

int64_t padded(int64_t bytes) { return round_up(bytes, workspace_alignment); }

int64_t spanned_bytes(const View& view) {
  int64_t last = 0;
  for (size_t i = 0; i < view.shape.size(); ++i) last += (view.shape[i] - 1) * view.strides[i];
  return (last + 1) * element_size(view.dtype);
}

// Trials run one at a time. cuDNN's handle remembers the stream, which must therefore last.
cu::Stream trial_stream(cu::Context context) {
  static auto& streams = *new std::map<cu::Context, cu::Stream>;
  cu::Stream& stream = streams[context];
  if (stream == nullptr) driver().create_stream(&stream, cu::stream_non_blocking);
  return stream;
}

std::shared_ptr<cu::OpaqueGraphExec> capture(cu::Stream stream, const std::function<void()>& work) {
  cu::Graph graph = nullptr;
  driver().begin_capture(stream, cu::CaptureMode::relaxed);
  try {
    work();
  } catch (...) {
    driver().end_capture.attempt(stream, &graph);
    if (graph != nullptr) driver().destroy_graph.attempt(graph);
    throw;
  }
  driver().end_capture(stream, &graph);
  const std::shared_ptr<cu::OpaqueGraph> owner(graph, driver().destroy_graph.attempt);
  cu::GraphExec exec = nullptr;
  driver().instantiate(&exec, graph, 0);
  return {exec, driver().destroy_graph_exec.attempt};
}

uint64_t infinity_bits(DType dtype) {
  if (dtype == f16) return 0x7c00;
  if (dtype == bf16) return 0x7f80;
  return dtype == f32 ? 0x7f800000 : 0x7ff0000000000000;
}

}  // namespace

Trial::Trial(Gpu& gpu, const Request& request, const Routine& routine)
    : context_(gpu.context()),
      routine_(routine),
      dtype_(request.result.dtype),
      result_bytes_(request.result.bytes()),
      stream_(trial_stream(context_)) {
  for (const View& input : request.inputs) {
    input_bytes_ = std::max(input_bytes_, padded(alignment(input) + spanned_bytes(input)));
  }
  const int64_t workspace_offset = input_bytes_ + padded(alignment(request.result) + result_bytes_);
  memory_ = gpu.reserve(workspace_offset + routine.workspace_bytes);
  auto* start = static_cast<std::byte*>(memory_.get());
  for (const View& input : request.inputs) addresses_.inputs.push_back(start + alignment(input));
  addresses_.result = start + input_bytes_ + alignment(request.result);
  if (routine.workspace_bytes > 0) addresses_.workspace = start + workspace_offset;
}

std::array<uint64_t, 2> Trial::run_on(uint8_t byte) const {
  auto* result = static_cast<std::byte*>(addresses_.result);
  driver().fill(memory_.get(), byte, input_bytes_, stream_);
  driver().fill(result, byte ^ 0xff, result_bytes_, stream_);
  routine_.run(addresses_, stream_);
  const int64_t size = element_size(dtype_);
  std::array<uint64_t, 2> ends = {};
  driver().copy_to_host(&ends[0], result, size, stream_);
  driver().copy_to_host(&ends[1], result + result_bytes_ - size, size, stream_);
  driver().synchronise_stream(stream_);
  for (uint64_t& bits : ends) bits &= ~(uint64_t{1} << (8 * size - 1));
  return ends;
}

bool Trial::gives_zero_for_zeros() const { return run_on(0) == std::array<uint64_t, 2>{}; }

bool Trial::keeps_nan() const {
  const auto [first, last] = run_on(0xff);
  return std::min(first, last) > infinity_bits(dtype_);
}

double Trial::microseconds() const {
  constexpr int repeats = 8;
  const auto graph = capture(stream_, [&] {
    for (int i = 0; i < repeats; ++i) routine_.run(addresses_, stream_);
  });
  const auto start = make_event(context_, 0);
  const auto end = make_event(context_, 0);
  float least = std::numeric_limits<float>::infinity();
  driver().launch_graph(graph.get(), stream_);
  for (int round = 0; round < 3; ++round) {
    driver().record_event(start.get(), stream_);
    driver().launch_graph(graph.get(), stream_);
    driver().record_event(end.get(), stream_);
    driver().synchronise_event(end.get());
    float milliseconds = 0;
    driver().elapsed_milliseconds(&milliseconds, start.get(), end.get());
    least = std::min(least, milliseconds);
  }
  return 1000.0 * least / repeats;
}

}  // namespace fusee::detail::cuda
