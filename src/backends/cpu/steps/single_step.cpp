#include "backends/cpu/steps/families.h"
#include "backends/cpu/steps/numerics.h"

namespace fusee::detail::cpu {
namespace {

PlanFunction plan_node(const Context& context, ValueId value) {
  const Node& node = context.graph[value];
  if (node.is<op::Iota>()) return plan_iota();
  if (const auto* op = node.as<op::SizeValue>()) return plan_size(*op);
  if (const auto* op = node.as<op::Concat>()) return plan_concat(node, *op);
  if (const auto* op = node.as<op::Pad>()) return plan_pad(node, *op);
  if (const auto* op = node.as<op::UpdateSlice>()) return plan_update_slice(node, *op);
  if (const auto* op = node.as<op::Take>()) return plan_take(node, *op);
  if (const auto* op = node.as<op::Gather>()) return plan_gather(node, *op);
  if (node.is_elementwise()) return plan_complex(context, node);
  if (node.is<op::Bitcast>()) return plan_bitcast(node);
  if (const auto* op = node.as<op::Scatter>()) return plan_scatter(node, *op);
  if (const auto* op = node.as<op::Argsort>()) return plan_argsort(context, node, *op);
  if (const auto* op = node.as<op::Search>()) return plan_search(context, node, *op);
  if (const auto* op = node.as<op::Reduce>()) return plan_reduce(context, node, *op);
  if (const auto* op = node.as<op::Scan>()) return plan_scan(node, *op);
  if (const auto* op = node.as<op::Fft>()) return plan_fft(context.isa, node, *op);
  if (node.is<op::Count>()) return plan_count(node);
  if (node.is<op::Repeat>()) return plan_repeat(node);
  if (node.is<op::Random>()) return plan_random(node);
  if (node.type.dtype != f32) return {};
  if (const auto* op = node.as<op::Blend>()) return plan_blend(context.isa, node, *op);
  if (const auto* op = node.as<op::Linalg>()) return plan_linalg(context, value, *op);
  if (const auto* op = node.as<op::Softmax>()) return plan_softmax(context.isa, node, *op);
  if (const auto* op = node.as<op::Norm>()) return plan_norm(context.isa, node, *op);
  if (const auto* op = node.as<op::Attention>()) return plan_attention(context.isa, node, *op);
  if (const auto* op = node.as<op::Pool>()) return plan_pool(context.isa, node, *op);
  return {};
}

}  // namespace

std::optional<Step> single_step(const Context& context, ValueId value) {
  if (std::optional<Step> step = wide_sum_step(context, value)) return step;
  PlanFunction plan = plan_node(context, value);
  if (!plan) return std::nullopt;
  return Step{.reads = outside_operands(context.graph, std::span(&value, 1)),
              .plan = std::move(plan)};
}

}  // namespace fusee::detail::cpu
