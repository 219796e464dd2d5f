// Statically quantised products that store bytes: their epilogue does the `quantise` that follows.
//
// Calibrated activations are floats in the graph, so that they can hold a NaN. Convolutions that
// feed only one another become one step, and pass bytes in which one value stands for NaN.

#include "backends/cpu/conv/conv_step.h"
#include "backends/cpu/steps/static_operand.h"

namespace fusee::detail::cpu {
namespace {

// What passes between them lasts as long as the step.
constexpr size_t kMostConvs = 3;

bool is_static(const Context& context, const Group& group) {
  const Node& node = context.graph[group.first()];
  return anchors(context.graph, group.first()) && context.constants.known(node.inputs[1]) &&
         find_static_operand(context.graph, node);
}

bool is_quantised_next(const Graph& graph, std::span<const Group> chain) {
  return chain.size() > 1 && quantises_to_bytes(graph, graph[chain[1].first()]);
}

Group with_quantise(std::span<const Group> chain) {
  Group group = chain[0];
  group.nodes.push_back(chain[1].first());
  return group;
}

// A convolution that a depthwise one follows gains more from being joined with that.
bool continues(const Context& context, std::span<const Group> chain) {
  const Graph& graph = context.graph;
  const auto is_conv = [&](size_t i) {
    return i < chain.size() && graph[chain[i].first()].is<op::Conv>();
  };
  return is_conv(0) && is_conv(2) && is_quantised_next(graph, chain) &&
         is_static(context, chain[2]) && graph[chain[2].first()].inputs[0] == chain[1].result() &&
         !(is_conv(3) && is_depthwise(graph, chain[3].first()));
}

}  // namespace

std::optional<Step> static_chain_step(const Context& context, std::span<const Group>& chain) {
  const Graph& graph = context.graph;
  if (!is_static(context, chain[0]) || !is_quantised_next(graph, chain)) return std::nullopt;
  if (graph[chain[1].first()].type.dtype != f32) {
    chain = chain.first(2);
    const bool is_conv = graph[chain[0].first()].is<op::Conv>();
    return (is_conv ? conv_step : matmul_step)(context, with_quantise(chain));
  }
  std::vector<Conv> convs;
  std::span<const Group> rest = chain;
  for (; convs.size() + 1 < kMostConvs && continues(context, rest); rest = rest.subspan(2)) {
    convs.emplace_back(context, with_quantise(rest));
  }
  if (convs.empty()) return std::nullopt;
  convs.emplace_back(context, rest[0]);
  chain = chain.first(2 * convs.size() - 1);

  Step step{.reads = {convs[0].input()}};
  for (const Conv& conv : convs) {
    std::ranges::copy(conv.epilogue.reads(), std::back_inserter(step.reads));
    step.packed_bytes += conv.weights->packed->bytes();
  }
  step.plan = [convs = std::move(convs)](Planner& planner) {
    View input = planner.dense(planner.read(convs[0].input()));
    for (size_t i = 0; i + 1 < convs.size(); ++i) {
      const View bytes = planner.temporary(u8, planner.shape(convs[i + 1].node->inputs[0]));
      if (bytes.numel() > 0) convs[i].plan(planner, input, bytes);
      input = bytes;
    }
    convs.back().plan(planner, input, planner.result());
  };
  return step;
}

}  // namespace fusee::detail::cpu
