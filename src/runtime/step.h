#pragma once

// What a backend on the host implements. A `Step` is made once, when the model is compiled, and
// holds packed weights. For each new set of sizes it is asked to plan: to pick tiles and emit
// tasks. A call then only runs tasks. Every step writes a dense result and reads strided views,
// so reshapes, transposes, slices and broadcasts cost nothing unless a kernel asks for a copy.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/strides.h"
#include "ir/graph.h"

namespace fusee::detail {

// A place in a buffer whose address is known only at a call.
struct Ref {
  int buffer = -1;
  int64_t offset = 0;  // In bytes.
};

class UndoLog;

// The buffers' addresses in one call.
struct Frame {
  std::byte* const* buffers;
  UndoLog* undo = nullptr;  // For the runtime's own tasks.

  template <class T = std::byte>
  T* at(Ref ref) const {
    return reinterpret_cast<T*>(buffers[ref.buffer] + ref.offset);
  }
};

// A tensor in a plan. Strides count elements, and may be zero or negative. An axis of size 1 may
// have any stride. Nothing past the elements may be read, for the memory may be the caller's.
struct View {
  Ref ref;
  DType dtype = f32;
  Dims shape;
  Dims strides;

  int64_t numel() const { return shape.product(); }
  int64_t bytes() const { return numel() * element_size(dtype); }
  bool is_dense() const { return detail::is_dense(shape, strides); }
};

// Tiles that may run at once, in any order. A task starts when the one before it is done.
struct Task {
  std::string kernel;         // For reports, such as "gemm 6x16".
  int64_t tiles = 1;          // One tile runs on the calling thread, and wakes no other.
  int64_t scratch_bytes = 0;  // For each thread.
  double flops = 0;           // Of the plain algorithm.
  double bytes = 0;           // Read and written, if each element moved once.
  std::function<void(const Frame& frame, int64_t tile, std::byte* scratch)> run;
};

class Planner {
 public:
  virtual ~Planner() = default;

  virtual const Graph& graph() const = 0;
  virtual Bindings symbols() const = 0;
  virtual int threads() const = 0;

  // One of the step's `reads`, where it lies.
  virtual View read(ValueId value) = 0;

  // Dense memory for the step's result, which overlaps nothing that the step reads. An update may
  // instead be given its first operand, with any strides.
  virtual View result() = 0;

  // A step may be planned for one tile of its result, so its views can be smaller than the graph's
  // types. This is the size of the part that it is given.
  virtual Dims shape(ValueId value) const = 0;

  // Dense memory that lasts until the step's last task is done.
  virtual View temporary(DType dtype, const Dims& shape) = 0;

  // Emits a copy between views of one dtype and shape.
  virtual void copy(const View& from, const View& to) = 0;

  virtual void emit(Task task) = 0;

  // The view itself if it is dense, or else a dense copy.
  View dense(const View& view) {
    if (view.is_dense()) return view;
    View copied = temporary(view.dtype, view.shape);
    copy(view, copied);
    return copied;
  }

  // The view itself if neighbours on the last axis are neighbours in memory, or else a dense copy.
  View rows(const View& view) {
    const bool adjacent = view.shape.empty() || view.shape.back() == 1 || view.strides.back() == 1;
    return adjacent ? view : dense(view);
  }
};

struct Step {
  // Every value that `plan` may read. A constant that the step has packed is not among them.
  std::vector<ValueId> reads;

  // The memory that the step's packed weights take.
  int64_t packed_bytes = 0;

  // Not called when the result has no elements; operands may still have none. Several threads may
  // plan at once. The step outlives its tasks, so they may point into what this function captured.
  std::function<void(Planner&)> plan;
};

}  // namespace fusee::detail
