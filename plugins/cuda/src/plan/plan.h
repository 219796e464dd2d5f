#pragma once

// A graph's work for one set of sizes: kernels and library calls on buffers.

#include <array>

#include "plan/target.h"
#include "runtime/backend.h"
#include "runtime/planning/plan.h"

namespace fusee::detail::cuda {

// CUDA C++ that defines `extern "C" __global__ void <name>(...)`, and may include the files of
// `device/`. Each parameter is a pointer or an `i64`. Every thread calls `await_earlier_kernels()`
// before it touches memory other than constants, because its launch may overlap the one before.
struct Kernel {
  std::string name;
  std::string source;
};
using KernelPtr = std::shared_ptr<const Kernel>;

// Where a kernel reports bad data, such as an index out of range: a `Fault*` of base.cuh.
struct FaultSlot {
  int index = -1;
};

// Throws the `InputError` for the two numbers that a kernel reported.
using Complaint = std::function<void(int64_t value, int64_t limit)>;

struct Launch {
  KernelPtr kernel;
  std::array<int64_t, 3> grid = {1, 1, 1};  // Within CUDA's limits, and none 0.
  int threads = 256;
  int64_t shared_bytes = 0;  // Dynamic shared memory.
  std::vector<std::variant<Ref, int64_t, FaultSlot>> arguments;
};

// Puts a library's kernels on a stream, which may be capturing. Any thread may call it.
using Enqueue = std::function<void(const Frame& frame, void* stream)>;

struct Task {
  std::variant<Launch, Enqueue> work;
  StepReport report;

  // Every buffer that it touches. One that it reads and writes need only be among `writes`.
  std::vector<int> reads;
  std::vector<int> writes;
};

struct Plan {
  using Place = detail::Plan::Place;
  using Output = detail::Plan::Output;

  std::vector<Task> tasks;  // In an order in which they can run.
  std::vector<Place> buffers;
  std::vector<int64_t> buffer_bytes;  // Of those in the arena, which may share memory.
  std::vector<Output> outputs;
  std::vector<Complaint> complaints;  // For each `FaultSlot`.
  int64_t arena_bytes = 0;
  int64_t weight_bytes = 0;
};

// Kernels count on this for the start of every buffer, an input's too.
inline constexpr int64_t buffer_alignment = 16;

}  // namespace fusee::detail::cuda
