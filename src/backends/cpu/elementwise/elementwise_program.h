// A group's elementwise nodes as a short program of row kernels, which runs on blocks small enough
// that every intermediate value stays in the L1 cache.
#pragma once

#include <span>

#include "backends/cpu/elementwise/kernels/rows.h"
#include "backends/cpu/elementwise/planes.h"
#include "backends/cpu/movement/kernels/copy.h"
#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

class BoundProgram;

// Made once for each step.
class ElementwiseProgram {
 public:
  // `nodes`, which may be none, are in order, and `fuses` accepts each. The last gives the result.
  // If `held` names a value, the result's memory holds that value when the program runs.
  ElementwiseProgram(const Context& context, std::span<const ValueId> nodes, ValueId held = -1);

  bool empty() const { return instructions_.empty(); }
  size_t passes() const { return instructions_.size(); }

  // What the step has to add to its own `reads`.
  const std::vector<ValueId>& reads() const { return reads_; }

  // For reports, such as "mul add gelu".
  const std::string& name() const { return name_; }

  // A rough cost for each element.
  double cycles() const { return cycles_; }

  // For `run_tile`. `result` is dense and has the last node's shape.
  BoundProgram bind(Planner& planner, const View& result) const;

  // Emits the program as a task of its own.
  void emit(Planner& planner, const View& result) const;

 private:
  friend class BoundProgram;
  friend class ProgramCompiler;

  // A view (0 is the result, and the reads follow) or a slot for an intermediate block.
  struct Place {
    bool is_view;
    int index;
    DType dtype;
  };
  struct Instruction {
    RowFunction function;
    Place out;
    std::vector<Place> in;
    OriginPtr origin;
  };

  Isa isa_;
  std::vector<Instruction> instructions_;
  std::vector<ValueId> reads_;
  std::string name_;
  double cycles_ = 0;
  int slots_ = 0;
  int64_t widest_ = 1;  // Bytes in the largest element.
};

// A program with the places of its operands in one plan. A task keeps a copy; it needs no scratch.
class BoundProgram {
 public:
  BoundProgram() = default;

  bool empty() const { return calls_.empty(); }

  // Computes a rectangle of the result, whose columns are its last axis and whose rows are all the
  // other axes. An empty program does nothing. With `moved`, the result's rows from `row` on lie
  // there instead.
  void run_tile(const Frame& frame, int64_t row, int64_t rows, int64_t column, int64_t columns,
                void* moved = nullptr) const;

  // What the program reads from outside.
  double operand_bytes() const { return operand_bytes_; }

 private:
  friend class ElementwiseProgram;

  struct Operand {
    int view = -1;     // Or none, for an intermediate value.
    int slot = -1;     // With a view too, the view's elements are first copied there.
    int64_t size = 0;  // Of an element.
    bool repeats = false;
    CopyKernel copy = nullptr;
  };
  struct Call {
    RowKernel kernel;
    int count;
    Operand in[3];
    Operand out;
    OriginPtr origin;
  };

  BoundProgram(const ElementwiseProgram& program, Planner& planner, const View& result,
               bool in_order);
  // Where the result's elements from `first` on lie, if not in its buffer.
  struct Moved {
    std::byte* address;
    int64_t first;
  };
  void run_block(const Frame& frame, const Block& block, Moved moved = {}) const;
  void run_calls(const Frame& frame, const Block& block, Moved moved, std::byte* workspace) const;

  Planes planes_;
  std::vector<Ref> refs_;
  std::vector<Call> calls_;
  int64_t capacity_ = 0;  // The most elements in a block.
  int64_t slot_bytes_ = 0;
  int64_t workspace_bytes_ = 0;
  double operand_bytes_ = 0;
};

}  // namespace fusee::detail::cpu
