#include "backends/cpu/backend.h"

#include "backends/cpu/conv/conv_step.h"
#include "backends/cpu/conv/indirect_conv.h"
#include "backends/cpu/gemm/product_cost.h"
#include "backends/cpu/gemm/quantiser.h"
#include "backends/cpu/gemm/weights/weights.h"
#include "backends/cpu/steps/quantisation.h"
#include "backends/cpu/steps/steps.h"
#include "runtime/host_executable.h"

namespace fusee::detail::cpu {
namespace {

std::optional<Step> select_step(const Context& context, const Group& group) {
  const Graph& graph = context.graph;
  const ValueId first = group.first();
  if (graph[first].is<op::Quantise>()) return quantise_step(context, first);
  if (graph[first].is_elementwise()) {
    if (!fuses(graph, first)) return single_step(context, first);
    return elementwise_step(context, group);
  }
  if (!anchors(graph, first)) return single_step(context, first);
  if (std::optional<Step> step = gemv_step(context, group)) return step;
  if (graph[first].is<op::Matmul>()) return matmul_step(context, group);
  if (quantised_weights(context, graph[first])) return conv_step(context, group);
  if (is_depthwise(graph, first) || filters_one_channel(graph, first))
    return depthwise_step(context, group);
  if (prefers_indirect(context, first)) return indirect_conv_step(context, group);
  return conv_step(context, group);
}

std::optional<Step> join_steps(const Context& context, std::span<const Group>& chain) {
  if (std::optional<Step> step = separable_step(context, chain)) return step;
  if (std::optional<Step> step = static_chain_step(context, chain)) return step;
  return rotary_step(context, chain);
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Isa isa) : isa_(isa) {}

  std::string description() const override { return cat("cpu (", name(isa_), ')'); }

  std::unique_ptr<Executable> compile(const Graph& graph, int threads,
                                      SharedConstants& shared) const override {
    const HostKernels kernels{
        .lower = lower_quantisation,
        .fuses = fuses,
        .anchors = anchors,
        .select =
            [&](const Graph& optimised, Constants& constants, const Group& group) {
              return select_step({optimised, constants, isa_, threads}, group);
            },
        .join =
            [&](const Graph& optimised, Constants& constants, std::span<const Group>& chain) {
              return join_steps({optimised, constants, isa_, threads}, chain);
            },
        .copy = [isa = isa_](Planner& planner, const View& from,
                             const View& to) { plan_copy(isa, planner, from, to); }};
    return compile_for_host(graph, kernels, threads, shared);
  }

  double product_cost(const Graph& graph, ValueId product, Bindings symbols,
                      Accuracy accuracy) const override {
    return cpu::product_cost(isa_, graph, graph[product], symbols, accuracy);
  }

 private:
  Isa isa_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(Isa isa) { return std::make_unique<CpuBackend>(isa); }

}  // namespace fusee::detail::cpu
