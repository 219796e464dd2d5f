#include "runtime/plan.h"

#include "core/checked.h"
#include "fusee/error.h"
#include "ir/size_limits.h"
#include "ir/strided_view.h"
#include "runtime/arena_layout.h"

namespace fusee::detail {
namespace {

using Kind = Plan::Place::Kind;

// The new values that change part of an input which nothing else reads, each with that input.
std::unordered_map<ValueId, int> updates_in_place(const Graph& graph, std::span<const int> writes) {
  std::unordered_map<ValueId, int> updates;
  if (writes.empty()) return updates;
  std::vector<int> reads(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    for (ValueId operand : graph[value].inputs) ++reads[operand];
  }
  std::vector<int> returns(graph.size());
  for (ValueId output : graph.outputs()) ++reads[output], ++returns[output];
  const auto values = std::span(graph.outputs()).last(writes.size());
  for (size_t i = 0; i < writes.size(); ++i) {
    if (writes[i] < 0) continue;
    const Node& node = graph[values[i]];
    const ValueId input = graph.inputs()[writes[i]];
    if ((node.is<op::Scatter>() || node.is<op::UpdateSlice>()) && node.inputs[0] == input &&
        reads[input] == 1 && returns[values[i]] == 1) {
      updates.emplace(values[i], writes[i]);
    }
  }
  return updates;
}

// A call has passed the checks of the graph as it was before the passes. Those that the passes
// added should follow from them, but kernels rely on it, and so it is not taken on trust.
void require_checks(const Graph& graph, Bindings symbols) {
  for (const Check& check : graph.checks()) {
    if (check.condition.evaluate(symbols) != 0) continue;
    throw InputError(cat("These sizes do not fit the model as Fusee rearranged it, which needs ",
                         check.condition, ", so that ", printable(check.reason),
                         located(check.origin), '.'));
  }
}

class PlanBuilder final : public Planner {
 public:
  PlanBuilder(const Schedule& schedule, Bindings symbols, std::span<const int> writes)
      : schedule_(schedule),
        symbols_(symbols),
        in_place_(updates_in_place(schedule.graph, writes)),
        positions_(schedule.graph.size(), -1) {
    views_.reserve(schedule.graph.size());
  }

  Plan build() {
    for (int64_t input = 0; input < std::ssize(graph().inputs()); ++input) {
      const ValueId value = graph().inputs()[input];
      remember(value, buffer({Kind::input, input}, graph()[value].type.dtype, shape(value)));
    }
    for (const Schedule::Entry& entry : schedule_.entries) {
      result_ = entry.group.result();
      const View view = entry.overwrites || in_place_.contains(result_)
                            ? read(graph()[result_].inputs[0])
                            : temporary(graph()[result_].type.dtype, shape(result_));
      remember(result_, view);
      if (view.numel() > 0) plan_step(entry);
      ++step_;
    }
    for (ValueId output : graph().outputs()) hand_over(output);

    const ArenaLayout layout = lay_out_arena(lifetimes_);
    for (size_t index = 0; index < plan_.buffers.size(); ++index) {
      Plan::Place& place = plan_.buffers[index];
      if (place.kind == Kind::arena) place.where = layout.offsets[index];
      place.bytes = lifetimes_[index].bytes;
    }
    plan_.arena_bytes = layout.bytes;
    return std::move(plan_);
  }

  const Graph& graph() const override { return schedule_.graph; }
  Bindings symbols() const override { return symbols_; }
  int threads() const override { return schedule_.threads; }

  View read(ValueId value) override {
    std::vector<ValueId> pending;
    for (; positions_[value] < 0; value = graph()[value].inputs[0]) {
      if (const auto found = schedule_.constants.find(value); found != schedule_.constants.end()) {
        remember(value, constant(*found->second));
        break;
      }
      if (!graph()[value].is_view()) throw Error("A step reads a value that it did not declare.");
      pending.push_back(value);
    }
    View view = views_[positions_[value]];
    for (; !pending.empty(); pending.pop_back()) {
      view = through(graph()[pending.back()], view);
      remember(pending.back(), view);
    }
    lifetimes_[view.ref.buffer].last = step_;
    return view;
  }

  View result() override { return views_[positions_[result_]]; }

  Dims shape(ValueId value) const override { return evaluate(graph()[value].type.shape, symbols_); }

  View temporary(DType dtype, const Dims& shape) override {
    View view = buffer({Kind::arena}, dtype, shape);
    lifetimes_.back().bytes = checked_mul(shape.product(), element_size(dtype));
    return view;
  }

  void copy(const View& from, const View& to) override {
    // An update starts by copying what it updates, which in place is there already.
    const bool is_there = from.ref.buffer == to.ref.buffer && from.ref.offset == to.ref.offset &&
                          from.strides == to.strides;
    if (to.numel() > 0 && !is_there) schedule_.copy(*this, from, to);
  }

  void emit(Task task) override {
    if (task.tiles == 0) return;
    plan_.tasks.push_back(std::move(task));
    plan_.entries.push_back(step_);
  }

 private:
  void plan_step(const Schedule::Entry& entry) {
    for (ValueId value : entry.group.nodes) {
      const Node& node = graph()[value];
      require_bounded_sums(node, [&](size_t i) { return shape(node.inputs[i]); }, symbols_);
    }
    entry.step.plan(*this);
  }

  void remember(ValueId value, const View& view) {
    positions_[value] = static_cast<int>(views_.size());
    views_.push_back(view);
  }

  View buffer(const Plan::Place& place, DType dtype, const Dims& shape) {
    require_countable(shape);
    const Ref ref{static_cast<int>(plan_.buffers.size())};
    plan_.buffers.push_back(place);
    lifetimes_.push_back({.first = step_, .last = step_});
    return {ref, dtype, shape, dense_strides(shape)};
  }

  View constant(const Tensor& tensor) {
    View view =
        buffer({Kind::constant, 0, tensor.data<std::byte>()}, tensor.dtype(), tensor.shape());
    view.strides = tensor.strides();
    return view;
  }

  View through(const Node& node, View view) {
    std::optional<Strided> strided = apply_view(node, {view.shape, view.strides}, symbols_);
    if (!strided) {
      lifetimes_[view.ref.buffer].last = step_;
      view = dense(view);
      strided = apply_view(node, {view.shape, view.strides}, symbols_);
    }
    view.ref.offset += strided->offset * element_size(view.dtype);
    return {view.ref, view.dtype, strided->shape, strided->strides};
  }

  // A buffer that is exactly an output is computed in the caller's tensor; any other is copied.
  void hand_over(ValueId output) {
    const View view = read(output);
    const Plan::Place place{Kind::output, std::ssize(plan_.outputs)};
    plan_.outputs.push_back({view.dtype, view.shape});
    if (const auto found = in_place_.find(output); found != in_place_.end()) {
      plan_.outputs.back().input = found->second;
      return;
    }
    int64_t& arena_bytes = lifetimes_[view.ref.buffer].bytes;
    if (arena_bytes > 0 && arena_bytes == view.bytes() && view.is_dense()) {
      arena_bytes = 0;
      plan_.buffers[view.ref.buffer] = place;
    } else {
      copy(view, buffer(place, view.dtype, view.shape));
    }
  }

  const Schedule& schedule_;
  Bindings symbols_;
  std::unordered_map<ValueId, int> in_place_;
  Plan plan_;
  std::vector<Lifetime> lifetimes_;  // Of each buffer; one outside the arena has no bytes.
  std::vector<View> views_;
  std::vector<int> positions_;  // Each value's in `views_`.
  int step_ = 0;
  ValueId result_ = -1;
};

}  // namespace

Plan make_plan(const Schedule& schedule, Bindings symbols, std::span<const int> writes) {
  require_checks(schedule.graph, symbols);
  return PlanBuilder(schedule, symbols, writes).build();
}

}  // namespace fusee::detail
