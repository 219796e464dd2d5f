#include "runtime/planning/plan_builder.h"

#include "core/checked.h"
#include "fusee/error.h"
#include "ir/size_limits.h"
#include "ir/strided_view.h"
#include "runtime/planning/views.h"

namespace fusee::detail {

using Kind = Plan::Place::Kind;

PlanBuilder::PlanBuilder(const Schedule& schedule, Bindings symbols, int threads)
    : schedule_(schedule),
      symbols_(symbols),
      threads_(threads),
      positions_(schedule.graph.size(), -1) {}

View PlanBuilder::add_buffer(const Plan::Place& place, DType dtype, const Dims& shape) {
  require_countable(shape);
  const Ref ref{static_cast<int>(plan_.buffers.size())};
  plan_.buffers.push_back(place);
  lifetimes_.push_back({.first = entry_, .last = entry_});
  return {ref, dtype, shape, dense_strides(shape)};
}

void PlanBuilder::place(ValueId value, const View& view) {
  positions_[value] = static_cast<int>(views_.size());
  views_.push_back(view);
}

void PlanBuilder::plan_step(int entry, const View& result) {
  if (result.numel() == 0) return;
  for (ValueId value : schedule_.entries[entry].group.nodes) {
    const Node& node = graph()[value];
    require_bounded_sums(node, [&](size_t i) { return shape(node.inputs[i]); }, symbols_);
  }
  result_ = result;
  schedule_.entries[entry].step.plan(*this);
}

// A buffer that is exactly an output is computed in the caller's tensor; any other is copied.
void PlanBuilder::hand_over(ValueId value, int input) {
  const View view = read(value);
  const Plan::Place output{Kind::output, std::ssize(plan_.outputs)};
  plan_.outputs.push_back({view.dtype, view.shape});
  Plan::Place& place = plan_.buffers[view.ref.buffer];
  int64_t& arena_bytes = lifetimes_[view.ref.buffer].bytes;
  if (place.kind == Kind::input && place.where == input && view.ref.offset == 0 &&
      view.is_dense() && view.shape == shape(graph().inputs()[input])) {
    plan_.outputs.back().input = input;
  } else if (arena_bytes > 0 && arena_bytes == view.bytes() && view.is_dense()) {
    arena_bytes = 0;
    place = output;
  } else {
    copy(view, add_buffer(output, view.dtype, view.shape));
  }
}

Plan PlanBuilder::finish() {
  const ArenaLayout layout = lay_out_arena(lifetimes_);
  for (size_t index = 0; index < plan_.buffers.size(); ++index) {
    Plan::Place& place = plan_.buffers[index];
    if (place.kind == Kind::arena) place.where = layout.offsets[index];
    place.bytes = lifetimes_[index].bytes;
  }
  plan_.arena_bytes = layout.bytes;
  return std::move(plan_);
}

View PlanBuilder::read(ValueId value) {
  std::vector<ValueId> pending;
  for (; positions_[value] < 0; value = graph()[value].inputs[0]) {
    if (const auto found = schedule_.constants.find(value); found != schedule_.constants.end()) {
      const Tensor& tensor = *found->second;
      View view =
          add_buffer({Kind::constant, 0, tensor.data<std::byte>()}, tensor.dtype(), tensor.shape());
      view.strides = tensor.strides();
      place(value, view);
      break;
    }
    if (!graph()[value].is_view()) throw Error("A step reads a value that it did not declare.");
    pending.push_back(value);
  }
  View view = views_[positions_[value]];
  for (; !pending.empty(); pending.pop_back()) {
    view = through(pending.back(), view);
    place(pending.back(), view);
  }
  lifetimes_[view.ref.buffer].last = entry_;
  return view;
}

Dims PlanBuilder::shape(ValueId value) const {
  return evaluate(graph()[value].type.shape, symbols_);
}

View PlanBuilder::temporary(DType dtype, const Dims& shape) {
  View view = add_buffer({Kind::arena}, dtype, shape);
  lifetimes_.back().bytes = checked_mul(shape.product(), element_size(dtype));
  return view;
}

void PlanBuilder::copy(const View& from, const View& to) {
  // An update starts by copying what it updates, which in place is there already.
  if (to.numel() > 0 && !coincide(from, to)) schedule_.copy(*this, from, to);
}

void PlanBuilder::emit(Task task) {
  if (task.tiles == 0) return;
  plan_.tasks.push_back(std::move(task));
  plan_.entries.push_back(entry_);
}

View PlanBuilder::through(ValueId value, View operand) {
  const auto applied = [&] {
    return apply_view(graph()[value], shape(value), {operand.shape, operand.strides}, symbols_);
  };
  std::optional<Strided> strided = applied();
  if (!strided) {
    lifetimes_[operand.ref.buffer].last = entry_;
    operand = dense(operand);
    strided = applied();
  }
  operand.ref.offset += strided->offset * element_size(operand.dtype);
  return {operand.ref, operand.dtype, strided->shape, strided->strides};
}

}  // namespace fusee::detail
