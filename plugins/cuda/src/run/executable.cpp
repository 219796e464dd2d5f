#include "run/executable.h"

#include "run/recent_plans.h"
#include "run/workspace.h"

namespace fusee::detail::cuda {
namespace {

PlanReport report_of(const Plan& plan) {
  PlanReport report{.weight_bytes = plan.weight_bytes, .arena_bytes = plan.arena_bytes};
  for (const Task& task : plan.tasks) report.steps.push_back(task.report);
  return report;
}

class GpuExecutable final : public Executable {
 public:
  GpuExecutable(Gpu* gpu, std::function<Plan(Bindings)> make_plan)
      : gpu_(gpu), make_plan_(std::move(make_plan)) {}

  void run(std::span<const Tensor> inputs, Bindings symbols, std::vector<Tensor>& outputs,
           PlanReport* profile) const override {
    if (gpu_ == nullptr) {
      throw UnsupportedError(
          "This model was compiled for an architecture, with no GPU, so it cannot run. Compile it "
          "with device=\"cuda\".");
    }
    const cu::Stream stream = callers_queue().stream;
    const RecentPlans::Pointer plan = plan_for(symbols);
    const bool captured = is_captured(stream);
    if (captured) check_capturable(*plan, profile != nullptr);

    // The caller's allocator runs in the caller's context. PyTorch's selects a device, which would
    // replace our context if that were current.
    const std::vector<Tensor> copies = within_reach(*plan, inputs);
    if (!copies.empty()) inputs = copies;
    for (const Plan::Output& output : plan->outputs) {
      outputs.push_back(Tensor::empty(output.dtype, output.shape, gpu_->device()));
    }
    const auto results = std::span(outputs).last(plan->outputs.size());
    if (profile != nullptr) *profile = report_of(*plan);
    if (plan->tasks.empty()) return;
    if (captured) {
      add_to_callers_graph(*plan, inputs, results, stream);
      return;
    }

    const ContextScope scope(gpu_->context());
    // If the driver fails, the workspace is freed and a later call makes another.
    std::unique_ptr<Workspace> workspace = lease(stream);
    const auto reported = workspace->run(plan, inputs, results, stream, profile);
    give_back(std::move(workspace));
    if (reported) {
      plan->complaints[reported->slot](reported->fault.value, reported->fault.limit_plus_one - 1);
    }
  }

  PlanReport describe(Bindings symbols) const override { return report_of(*plan_for(symbols)); }

 private:
  bool is_captured(cu::Stream stream) const {
    const ContextScope scope(gpu_->context());
    return is_capturing(stream);
  }

  RecentPlans::Pointer plan_for(Bindings symbols) const {
    if (RecentPlans::Pointer known = plans_.find(symbols)) return known;
    std::optional<SetupScope> scope;
    if (gpu_ != nullptr) scope.emplace(gpu_->context());
    return plans_.add(symbols, std::make_shared<LoadedPlan>(make_plan_(symbols), gpu_, switches_));
  }

  // The inputs, with copies for those that kernels cannot read. Empty if they can read them all.
  std::vector<Tensor> within_reach(const LoadedPlan& plan, std::span<const Tensor> inputs) const {
    std::vector<Tensor> copies;
    for (const int buffer : plan.callers_buffers) {
      const Plan::Place& place = plan.buffers[buffer];
      if (place.kind != Plan::Place::Kind::input) continue;
      const Tensor& input = copies.empty() ? inputs[place.where] : copies[place.where];
      const bool aligned = reinterpret_cast<int64_t>(input.data()) % buffer_alignment == 0;
      if (input.device() == gpu_->device() && aligned) continue;
      Tensor copy = Tensor::empty(input.dtype(), input.shape(), gpu_->device());
      gpu_->copy(input, copy);
      if (copies.empty()) copies.assign(inputs.begin(), inputs.end());
      copies[place.where] = std::move(copy);
    }
    return copies;
  }

  static void check_capturable(const LoadedPlan& plan, bool profiled) {
    if (profiled) throw UnsupportedError("A profile cannot be captured in a CUDA graph.");
    if (std::ranges::any_of(plan.pieces, &Piece::settles_faults)) {
      throw UnsupportedError(
          "This model checks indices on the GPU and waits for the verdict, so it cannot be "
          "captured in a CUDA graph. Call it outside the capture: it replays a graph of its own.");
    }
  }

  // The caller may replay its graph at any time, so no workspace will do. What is allocated during
  // a capture stays valid for the graph, by PyTorch's rules and by `Allocator`'s.
  void add_to_callers_graph(const LoadedPlan& plan, std::span<const Tensor> inputs,
                            std::span<const Tensor> results, cu::Stream stream) const {
    const Tensor arena = Tensor::empty(u8, {plan.arena_bytes}, gpu_->device());
    const SetupScope scope(gpu_->context());
    Launcher launcher;
    plan.bind_own(launcher, arena.data());
    plan.bind_callers(launcher, inputs, results);
    for (int task = 0; task < std::ssize(plan.tasks); ++task) {
      plan.enqueue(task, launcher, stream, task > 0 && plan.functions[task - 1] != nullptr);
    }
  }

  // One whose latest work is on the same stream need not wait for it.
  std::unique_ptr<Workspace> lease(cu::Stream stream) const {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      return std::make_unique<Workspace>(*gpu_);
    }
    if (idle_.size() > 1) {
      const auto same = std::ranges::find(idle_, stream_identity(stream), &Workspace::stream);
      if (same != idle_.end()) std::swap(*same, idle_.back());
    }
    std::unique_ptr<Workspace> workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }

  void give_back(std::unique_ptr<Workspace> workspace) const {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(workspace));
  }

  Gpu* gpu_;
  std::function<Plan(Bindings)> make_plan_;
  Switches switches_;
  mutable RecentPlans plans_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(Gpu* gpu, std::function<Plan(Bindings)> make_plan) {
  return std::make_unique<GpuExecutable>(gpu, std::move(make_plan));
}

}  // namespace fusee::detail::cuda
