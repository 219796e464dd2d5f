#include "runtime/host_executable.h"

#include <chrono>

#include "core/fork_safe.h"
#include "core/memory.h"
#include "core/sanitizer.h"
#include "passes/passes.h"
#include "runtime/interruption.h"
#include "runtime/planning/plan_cache.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

// A large arena is given back once so many calls in a row have needed a quarter of it or less.
constexpr int most_small_calls = 8;
constexpr int64_t least_returned_bytes = 16 << 20;

// The memory that one call works in.
struct Workspace {
  std::shared_ptr<void> arena;
  int64_t capacity = 0;
  int small_calls = 0;
  std::vector<std::byte*> buffers;
  std::vector<std::shared_ptr<void>> guarded;

  void prepare(const Plan& plan, std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
    const bool is_small = capacity >= least_returned_bytes && plan.arena_bytes <= capacity / 4;
    small_calls = is_small ? small_calls + 1 : 0;
    if (!arena || capacity < plan.arena_bytes || small_calls == most_small_calls) {
      small_calls = 0;
      arena.reset();
      arena = allocate_resident(plan.arena_bytes);
      capacity = plan.arena_bytes;
    }
    buffers.clear();
    guarded.clear();
    for (const Plan::Place& place : plan.buffers)
      buffers.push_back(address(place, inputs, outputs));
  }

  std::byte* address(const Plan::Place& place, std::span<const Tensor> inputs,
                     std::span<const Tensor> outputs) {
    switch (place.kind) {
      case Plan::Place::Kind::arena:
        if constexpr (guards_each_block) {
          return static_cast<std::byte*>(guarded.emplace_back(allocate(place.bytes)).get());
        }
        return static_cast<std::byte*>(arena.get()) + place.where;
      case Plan::Place::Kind::input:
        return inputs[place.where].data<std::byte>();
      case Plan::Place::Kind::output:
        return outputs[place.where].data<std::byte>();
      default:
        return place.constant;
    }
  }
};

void run_tile(const Task& task, const Frame& frame, int64_t tile, std::byte* scratch) {
  if constexpr (guards_each_block) {
    return task.run(frame, tile, static_cast<std::byte*>(allocate(task.scratch_bytes).get()));
  }
  task.run(frame, tile, scratch);
}

class HostExecutable final : public Executable {
 public:
  HostExecutable(const Graph& graph, const HostKernels& kernels, int threads,
                 SharedConstants& shared)
      : schedule_(optimise(graph, kernels.lower), kernels, threads, shared),
        plans_(schedule_),
        plans_in_place_(schedule_) {}

  void run(std::span<const Tensor> inputs, Bindings symbols, std::vector<Tensor>& outputs,
           PlanReport* profile) const override {
    run_in_place(inputs, symbols, {}, nullptr, outputs, profile);
  }

  void run_in_place(std::span<const Tensor> inputs, Bindings symbols, std::span<const int> writes,
                    UndoLog* undo, std::vector<Tensor>& outputs,
                    PlanReport* profile) const override {
    const std::shared_ptr<const Plan> plan = plan_for(symbols, writes);
    outputs.reserve(outputs.size() + plan->outputs.size());
    for (const Plan::Output& output : plan->outputs) {
      outputs.push_back(output.input < 0 ? Tensor::empty(output.dtype, output.shape)
                                         : inputs[output.input]);
    }
    if (profile != nullptr) *profile = report(*plan, symbols);

    // If a task throws, the workspace is freed and a later call makes another.
    Workspace workspace = lease();
    workspace.prepare(*plan, inputs, std::span(outputs).last(plan->outputs.size()));
    const Frame frame{workspace.buffers.data(), undo};
    ParallelRegion region(schedule_.threads);
    for (size_t index = 0; index < plan->tasks.size(); ++index) {
      if (index > 0) Interruptible::poll();
      const Task& task = plan->tasks[index];
      const auto start = profile != nullptr ? Clock::now() : Clock::time_point();
      region.for_each(task.tiles, task.scratch_bytes, [&](int64_t tile, std::byte* scratch) {
        run_tile(task, frame, tile, scratch);
      });
      if (profile != nullptr) {
        profile->steps[index].seconds = std::chrono::duration<double>(Clock::now() - start).count();
      }
    }
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(workspace));
  }

  PlanReport describe(Bindings symbols) const override { return describe_in_place(symbols, {}); }

  PlanReport describe_in_place(Bindings symbols, std::span<const int> writes) const override {
    return report(*plan_for(symbols, writes), symbols);
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::shared_ptr<const Plan> plan_for(Bindings symbols, std::span<const int> writes) const {
    return (writes.empty() ? plans_ : plans_in_place_).get(symbols, writes);
  }

  Workspace lease() const {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return {};
    Workspace workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }

  PlanReport report(const Plan& plan, Bindings symbols) const {
    PlanReport report{.weight_bytes = schedule_.weight_bytes, .arena_bytes = plan.arena_bytes};
    for (size_t index = 0; index < plan.tasks.size(); ++index) {
      const Task& task = plan.tasks[index];
      StepReport step{
          .operators = "output", .kernel = task.kernel, .flops = task.flops, .bytes = task.bytes};
      if (plan.entries[index] < std::ssize(schedule_.entries)) {
        name_step(plan, plan.entries[index], symbols, step);
      }
      report.steps.push_back(std::move(step));
    }
    return report;
  }

  void name_step(const Plan& plan, int entry, Bindings symbols, StepReport& step) const {
    const Graph& graph = schedule_.graph;
    const Group& group = schedule_.entries[entry].group;
    const auto region = plan.regions.find(entry);
    std::vector<std::string_view> names;
    for (const int each : region != plan.regions.end() ? region->second : std::vector{entry}) {
      for (ValueId value : schedule_.entries[each].group.nodes) {
        names.push_back(op_name(graph[value].op));
      }
    }
    step.operators = join(names, "+");
    const Type& type = graph[group.result()].type;
    step.result = cat(type.dtype, to_shape(evaluate(type.shape, symbols)));
    if (const OriginPtr& origin = graph[group.first()].origin) step.origin = *origin;
  }

  Schedule schedule_;
  mutable PlanCache plans_;
  mutable PlanCache plans_in_place_;
  mutable ForkSafeMutex mutex_;
  mutable std::vector<Workspace> idle_;
};

}  // namespace

std::unique_ptr<Executable> compile_for_host(const Graph& graph, const HostKernels& kernels,
                                             int threads, SharedConstants& shared) {
  return std::make_unique<HostExecutable>(graph, kernels, threads, shared);
}

}  // namespace fusee::detail
