// Binding an `ElementwiseProgram` to views, and running it.

#include "backends/cpu/elementwise/elementwise_program.h"

#include "backends/cpu/elementwise/register_program.h"
#include "backends/cpu/steps/ranges.h"
#include "core/memory.h"
#include "eval/eval.h"

namespace fusee::detail::cpu {
namespace {

// Slots lie on the stack, and leave room in the L1 cache for the operands.
constexpr int64_t kWorkspaceBytes = 16 << 10;
constexpr int64_t kLargestBlock = 2048;
constexpr int64_t kSmallestBlock = 64;

// Kernels are slow on rows shorter than this, so such operands are gathered into one long row.
constexpr int64_t kShortRow = 8;

}  // namespace

BoundProgram::BoundProgram(const ElementwiseProgram& program, Planner& planner, const View& result,
                           bool in_order) {
  std::vector<Dims> strides = {dense_strides(result.shape)};
  refs_.push_back(result.ref);
  for (ValueId value : program.reads_) {
    const View view = planner.read(value);
    strides.push_back(broadcast_strides(view.shape, view.strides, result.shape));
    refs_.push_back(view.ref);
    operand_bytes_ += distinct_bytes(view);
  }
  planes_ = (in_order ? planes_in_order : planes_in_any_order)(result.shape, std::move(strides));

  const bool long_rows = planes_.columns >= kShortRow || planes_.rows == 1;
  int slots = program.slots_;
  const auto operand = [](const ElementwiseProgram::Place& place) {
    return Operand{.view = place.is_view ? place.index : -1,
                   .slot = place.is_view ? -1 : place.index,
                   .size = element_size(place.dtype)};
  };
  calls_.reserve(program.instructions_.size());
  for (const ElementwiseProgram::Instruction& instruction : program.instructions_) {
    Call call{.kernel = instruction.function.kernel,
              .count = static_cast<int>(instruction.in.size()),
              .out = operand(instruction.out),
              .origin = instruction.origin};
    int next_slot = program.slots_;
    for (int k = 0; k < call.count; ++k) {
      Operand& in = call.in[k] = operand(instruction.in[k]);
      if (in.view < 0) continue;
      const Planes::Layout& layout = planes_.layouts[in.view];
      const bool scalar = layout.row_step == 0 && (layout.column_step == 0 || planes_.columns == 1);
      const bool may_repeat = k < 2 && instruction.function.repeating[k] != nullptr &&
                              call.kernel == instruction.function.kernel &&
                              layout.column_offsets.empty();
      if (may_repeat && (scalar || (layout.column_step == 0 && long_rows))) {
        call.kernel = instruction.function.repeating[k];
        in.repeats = true;
      } else if (layout.column_step != 1 || !(long_rows || layout.row_step == planes_.columns)) {
        in.copy = kernels<CopyKernels>(program.isa_).for_size(in.size);
        in.slot = next_slot++;
      }
    }
    slots = std::max(slots, next_slot);
    calls_.push_back(std::move(call));
  }
  const int64_t fitting = kWorkspaceBytes / (std::max(slots, 1) * program.widest_);
  capacity_ = std::clamp(fitting / kSmallestBlock * kSmallestBlock, kSmallestBlock, kLargestBlock);
  slot_bytes_ = capacity_ * program.widest_;
  workspace_bytes_ = slots * slot_bytes_;
}

void BoundProgram::run_block(const Frame& frame, const Block& block, Moved moved) const {
  alignas(cache_line) std::byte stack[kWorkspaceBytes];
  if (workspace_bytes_ <= kWorkspaceBytes) [[likely]] {
    run_calls(frame, block, moved, stack);
  } else {
    run_calls(frame, block, moved, static_cast<std::byte*>(allocate(workspace_bytes_).get()));
  }
}

void BoundProgram::run_calls(const Frame& frame, const Block& block, Moved moved,
                             std::byte* workspace) const {
  const auto address = [&](const Operand& operand) {
    const int64_t offset = planes_.offset(planes_.layouts[operand.view], block);
    if (operand.view == 0 && moved.address != nullptr) {
      return moved.address + (offset - moved.first) * operand.size;
    }
    return frame.at(refs_[operand.view]) + offset * operand.size;
  };
  for (const Call& call : calls_) {
    RowArguments args;
    const bool to_view = call.out.view >= 0;
    args.out = to_view ? address(call.out) : workspace + call.out.slot * slot_bytes_;
    args.out_step = to_view ? planes_.layouts[call.out.view].row_step : block.columns;
    bool one_row = args.out_step == block.columns;
    for (int k = 0; k < call.count; ++k) {
      const Operand& in = call.in[k];
      if (in.slot < 0) {
        args.in[k] = address(in);
        args.in_step[k] = planes_.layouts[in.view].row_step;
        one_row &= args.in_step[k] == (in.repeats ? 0 : block.columns);
        continue;
      }
      std::byte* slot = workspace + in.slot * slot_bytes_;
      args.in[k] = slot;
      args.in_step[k] = block.columns;
      if (in.view < 0) continue;
      const Planes::Layout& layout = planes_.layouts[in.view];
      const int64_t* offsets = layout.offsets_from(block.column);
      if (layout.row_step == 0 && layout.column_step == 0 && offsets == nullptr) {
        in.copy({slot, 0, 1, address(in), 0, 0, nullptr, 1, block.rows * block.columns});
      } else {
        in.copy({slot, block.columns, 1, address(in), layout.row_step, layout.column_step, offsets,
                 block.rows, block.columns});
      }
    }
    args.rows = one_row ? 1 : block.rows;
    args.columns = one_row ? block.rows * block.columns : block.columns;
    if (!call.kernel(args)) eval::refuse_division_by_zero(call.origin);
  }
}

void BoundProgram::run_tile(const Frame& frame, int64_t row, int64_t rows, int64_t column,
                            int64_t columns, void* moved) const {
  if (calls_.empty() || rows <= 0 || columns <= 0) return;
  const Moved result{static_cast<std::byte*>(moved), row * planes_.columns};
  if (row + rows <= planes_.rows && (workspace_bytes_ == 0 || rows * columns <= capacity_)) {
    run_block(frame, {0, row, rows, column, columns}, result);
    return;
  }
  const int64_t width = std::min(columns, capacity_);
  const int64_t height = capacity_ / width;
  int64_t plane = row / planes_.rows;
  row %= planes_.rows;
  while (rows > 0) {
    const int64_t count = std::min({rows, height, planes_.rows - row});
    for (int64_t done = 0; done < columns; done += width) {
      run_block(frame, {plane, row, count, column + done, std::min(width, columns - done)}, result);
    }
    rows -= count;
    row += count;
    if (row == planes_.rows) row = 0, ++plane;
  }
}

BoundProgram ElementwiseProgram::bind(Planner& planner, const View& result) const {
  return empty() ? BoundProgram() : BoundProgram(*this, planner, result, true);
}

void ElementwiseProgram::emit(Planner& planner, const View& result) const {
  if (empty() || result.numel() == 0) return;
  BoundProgram bound(*this, planner, result, false);
  const auto count = static_cast<double>(result.numel());
  const Blocks blocks(bound.planes_, bound.capacity_);
  Task task{.kernel = name_,
            .flops = count * static_cast<double>(instructions_.size()),
            .bytes = bound.operand_bytes_ + static_cast<double>(result.bytes())};
  emit_ranges(planner, std::move(task), blocks.count(), cycles_ * count,
              [blocks, bound = std::move(bound)](const Frame& frame, int64_t begin, int64_t end,
                                                 std::byte*) {
                blocks.for_each(begin, end, [&](const Block& b) { bound.run_block(frame, b); });
              });
}

Step elementwise_step(const Context& context, const Group& group) {
  ElementwiseProgram program(context, group.nodes);
  Step step{.reads = program.reads()};
  step.plan = [program = std::move(program),
               in_registers = RegisterProgram::of(context, group.nodes)](Planner& planner) {
    const View result = planner.result();
    if (in_registers && program.passes() > 1 && in_registers->emit(planner, result, program.name()))
      return;
    program.emit(planner, result);
  };
  return step;
}

}  // namespace fusee::detail::cpu
