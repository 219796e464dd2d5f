#include "plan/schedule.h"

#include <set>

#include "core/checked.h"
#include "core/memory.h"
#include "fusee/error.h"
#include "plan/shapes.h"
#include "runtime/planning/arena_layout.h"

namespace fusee::detail::cuda {
namespace {

using Kind = Plan::Place::Kind;

class PlanBuilder final : public Planner {
 public:
  PlanBuilder(const Schedule& schedule, Bindings symbols)
      : schedule_(schedule), symbols_(symbols), buffers_(graph().size(), -1) {}

  Plan build() {
    for (int64_t input = 0; input < std::ssize(graph().inputs()); ++input) {
      buffers_[graph().inputs()[input]] = add_buffer({Kind::input, input});
    }
    std::vector<int> outputs;
    for (const ValueId value : graph().outputs()) {
      const ValueId source = schedule_.placement.outputs[outputs.size()];
      outputs.push_back(add_buffer({Kind::output, std::ssize(outputs)}));
      plan_.outputs.push_back({graph()[value].type.dtype, shape(value)});
      if (source >= 0) buffers_[source] = outputs.back();
    }
    for (; step_ < std::ssize(schedule_.steps); ++step_) {
      const Unit& unit = schedule_.placement.units[step_];
      const int buffer = unit.output >= 0 ? outputs[unit.output] : buffers_[unit.root];
      reads_.clear();
      writes_.clear();
      bytes_ = 0;
      result_ = buffer < 0 ? temporary(graph()[unit.root].type.dtype, shape(unit.root))
                           : view(buffer, unit.root);
      if (unit.output < 0) buffers_[unit.root] = result_.ref.buffer;
      writes_.insert(result_.ref.buffer);
      const Step& step = schedule_.steps[step_];
      if (result_.numel() > 0 || step.checks_when_empty) step.plan(*this);
    }
    lay_out();
    plan_.weight_bytes = schedule_.weight_bytes;
    return std::move(plan_);
  }

  const Graph& graph() const override { return schedule_.graph; }
  Bindings symbols() const override { return symbols_; }
  const Target& target() const override { return schedule_.target; }

  View read(ValueId value) override {
    ValueId source = value;
    for (; buffers_[source] < 0; source = graph()[source].inputs[0]) {
      if (const auto found = schedule_.constants.find(source); found != schedule_.constants.end()) {
        const std::optional<Tensor>& tensor = found->second->tensor;
        buffers_[source] =
            add_buffer({Kind::constant, 0, tensor ? tensor->data<std::byte>() : nullptr});
        break;
      }
      if (!only_relabels(graph(), graph()[source]))
        throw Error("A step reads a value that is not stored.");
    }
    View found = view(buffers_[source], value);
    lifetimes_[found.ref.buffer].last = step_;
    if (reads_.insert(found.ref.buffer).second) bytes_ += static_cast<double>(found.bytes());
    return found;
  }

  View result() override { return result_; }

  View temporary(DType dtype, const Dims& shape) override {
    const int buffer = add_buffer({Kind::arena});
    lifetimes_.back().bytes = round_up(checked_mul(shape.product(), element_size(dtype)), 256);
    writes_.insert(buffer);
    return {{buffer}, dtype, shape, dense_strides(shape)};
  }

  FaultSlot fault(Complaint complaint) override {
    plan_.complaints.push_back(std::move(complaint));
    return {static_cast<int>(plan_.complaints.size()) - 1};
  }

  void emit(std::string kernel, std::variant<Launch, Enqueue> work, double flops) override {
    const Unit& unit = schedule_.placement.units[step_];
    std::vector<std::string_view> names;
    for (const ValueId value : unit.nodes) names.push_back(op_name(graph()[value].op));
    StepReport report{.operators = names.empty() ? "output" : join(names, "+"),
                      .kernel = std::move(kernel),
                      .result = cat(result_.dtype, to_shape(result_.shape)),
                      .flops = flops,
                      .bytes = bytes_ + static_cast<double>(result_.bytes())};
    if (const OriginPtr& origin = graph()[unit.anchor >= 0 ? unit.anchor : unit.root].origin) {
      report.origin = *origin;
    }
    plan_.tasks.push_back({std::move(work),
                           std::move(report),
                           {reads_.begin(), reads_.end()},
                           {writes_.begin(), writes_.end()}});
  }

 private:
  int add_buffer(const Plan::Place& place) {
    plan_.buffers.push_back(place);
    lifetimes_.push_back({.first = step_, .last = step_});
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  View view(int buffer, ValueId value) const {
    const Dims sizes = shape(value);
    return {{buffer}, graph()[value].type.dtype, sizes, dense_strides(sizes)};
  }

  void lay_out() {
    // Sharing memory would order steps that could overlap, which pays only where they are small.
    constexpr int64_t small = 4 << 20;
    for (Lifetime& lifetime : lifetimes_) lifetime.last += lifetime.bytes <= small ? 4 : 0;
    const ArenaLayout layout = lay_out_arena(lifetimes_);
    for (size_t index = 0; index < plan_.buffers.size(); ++index) {
      if (plan_.buffers[index].kind == Kind::arena)
        plan_.buffers[index].where = layout.offsets[index];
      plan_.buffer_bytes.push_back(lifetimes_[index].bytes);
    }
    plan_.arena_bytes = layout.bytes;
  }

  const Schedule& schedule_;
  Bindings symbols_;
  Plan plan_;
  std::vector<int> buffers_;         // Of each value.
  std::vector<Lifetime> lifetimes_;  // Of each buffer; one outside the arena has no bytes.

  // Of the step that is being planned.
  int step_ = 0;
  View result_;
  std::set<int> reads_;
  std::set<int> writes_;
  double bytes_ = 0;
};

}  // namespace

Plan make_plan(const Schedule& schedule, Bindings symbols) {
  return PlanBuilder(schedule, symbols).build();
}

}  // namespace fusee::detail::cuda
