#include "backend.h"

#include <cstdlib>
#include <future>
#include <unordered_set>

#include "passes/gpu_passes.h"
#include "plan/schedule.h"
#include "run/executable.h"
#include "runtime/thread_pool.h"
#include "steps/single.h"
#include "steps/steps.h"

namespace fusee::detail::cuda {
namespace {

using Products = GpuOptions::Products;

bool needs_wide_indices(const Graph& graph) {
  if (!graph.symbols().empty()) return true;
  // With room for the indices of padding, and of threads past the end.
  constexpr int64_t most = 1 << 30;
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (least(product(graph[value].type.shape)) > most) return true;
  }
  return false;
}

Step make_step(const Setting& setting, const Unit& unit) {
  const Node& root = setting.graph[unit.root];
  if (unit.anchor < 0 && unit.output < 0 && !is_pointwise(root)) {
    return single_step(setting.graph, unit.root);
  }
  if (std::ranges::count(root.type.shape, 0) > 0) return {};
  if (unit.anchor < 0) return step_of(pointwise_recipe(setting, unit));
  const Node& anchor = setting.graph[unit.anchor];
  if (anchor.is<op::Reduce>()) return reduce_step(setting, unit);
  if (anchor.is<op::Norm>() || anchor.is<op::Softmax>()) return row_step(setting, unit);
  if (anchor.is<op::Pool>()) return step_of(looping_recipe(setting, unit));
  if (anchor.is<op::Attention>()) return attention_step(setting, unit);
  return product_step(setting, unit);
}

// Steps point into it, so it never moves.
struct Compiled {
  Compiled(Graph prepared, const Target& target, Gpu* gpu, bool tf32)
      : graph(std::move(prepared)),
        placement(graph),
        setting{.graph = graph,
                .placement = placement,
                .target = target,
                .gpu = gpu,
                .tf32 = tf32,
                .is_wide = needs_wide_indices(graph)},
        schedule{graph, placement, target} {
    const char* libraries = std::getenv("FUSEE_CUDA_LIBRARIES");
    setting.has_libraries = libraries == nullptr || std::string_view(libraries) != "none";
    for (const Unit& unit : placement.units) schedule.steps.push_back(make_step(setting, unit));
  }

  void compile_kernels() const {
    std::vector<KernelPtr> kernels;
    for (const Step& step : schedule.steps)
      kernels.insert(kernels.end(), step.kernels.begin(), step.kernels.end());
    if (setting.gpu == nullptr) return compile_for(setting.target.architecture, kernels);
    setting.gpu->prepare(kernels);
  }

  void upload_constants(int threads, SharedConstants& shared) {
    Constants known(graph, shared);
    std::unordered_set<const Resident*> seen;
    std::vector<std::pair<const Resident*, ValueId>> distinct;
    for (const Step& step : schedule.steps) {
      for (ValueId value : step.reads) {
        // A constant may be read in a shape that varies.
        while (!known.known(value) && !placement.stored[value] &&
               only_relabels(graph, graph[value])) {
          value = graph[value].inputs[0];
        }
        if (!known.known(value)) continue;
        const auto resident = known.derive<Resident>(value, "cuda", [] { return Resident(); });
        schedule.constants.emplace(value, resident);
        if (seen.insert(resident.get()).second) distinct.emplace_back(resident.get(), value);
      }
    }
    std::vector<std::pair<const Resident*, ValueId>> missing;
    for (const auto& [resident, value] : distinct) {
      const Type& type = graph[value].type;
      schedule.weight_bytes += product(type.shape).evaluate({}) * element_size(type.dtype);
      if (!resident->tensor && setting.gpu != nullptr) missing.emplace_back(resident, value);
    }
    ParallelRegion(threads).for_each(std::ssize(missing), 0, [&](int64_t index, std::byte*) {
      const auto [resident, value] = missing[index];
      resident->tensor = setting.gpu->upload(known.evaluate(value));
      evict_sources(graph, value);
    });
  }

  Graph graph;
  Placement placement;
  Setting setting;
  Schedule schedule;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const GpuOptions& options)
      : gpu_(options.architecture == 0 ? &open_gpu(options.index) : nullptr),
        target_(gpu_ != nullptr ? gpu_->target() : typical_target(options.architecture)),
        products_(options.products) {}

  std::string description() const override {
    if (gpu_ == nullptr) return cat("cuda:sm_", target_.architecture);
    return cat("cuda:", gpu_->device().index, " (", gpu_->name(), ')');
  }

  Device device() const override { return gpu_ != nullptr ? gpu_->device() : Device{}; }

  std::unique_ptr<Executable> compile(const Graph& graph, int threads,
                                      SharedConstants& shared) const override {
    const DType rounding = products_ == Products::float16    ? f16
                           : products_ == Products::bfloat16 ? bf16
                                                             : f32;
    const auto compiled = std::make_shared<Compiled>(prepare(graph, rounding), target_, gpu_,
                                                     products_ == Products::tf32);
    std::future<void> kernels =
        std::async(std::launch::async, [&] { compiled->compile_kernels(); });
    compiled->upload_constants(threads, shared);
    kernels.get();
    return make_executable(
        gpu_, [compiled](Bindings symbols) { return make_plan(compiled->schedule, symbols); });
  }

 private:
  Gpu* gpu_;
  Target target_;
  Products products_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const GpuOptions& options) {
  return std::make_unique<CudaBackend>(options);
}

}  // namespace fusee::detail::cuda
