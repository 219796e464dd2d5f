#include "backends/cpu/gemm/epilogue.h"

#include <cmath>
#include <limits>

#include "backends/cpu/gemm/quantiser.h"

namespace fusee::detail::cpu {
namespace {

// If the group's node at `index` applies `fn` to the node before it and to a value from outside,
// and nothing else needs the node before it, that outside value.
std::optional<ValueId> chained_operand(const Graph& graph, const Group& group, size_t index,
                                       Fn fn) {
  if (index >= group.nodes.size() || !graph[group.nodes[index]].is(fn)) return std::nullopt;
  const ValueId previous = group.nodes[index - 1];
  int64_t uses = 0;
  for (const ValueId node : group.nodes) uses += std::ranges::count(graph[node].inputs, previous);
  const std::vector<ValueId>& inputs = graph[group.nodes[index]].inputs;
  if (uses != 1 || (inputs[0] != previous && inputs[1] != previous)) return std::nullopt;
  return inputs[inputs[0] == previous ? 1 : 0];
}

std::optional<float> constant_bound(const Context& context, std::optional<ValueId> value) {
  if (!value || !context.constants.known(*value) ||
      product(context.graph[*value].type.shape) != 1) {
    return std::nullopt;
  }
  const float bound = *context.constants.evaluate(*value).data<float>();
  return std::isnan(bound) ? std::nullopt : std::optional(bound);
}

std::shared_ptr<const Quantiser> last_quantiser(const Context& context, const Group& group) {
  const Node& last = context.graph[group.result()];
  return last.is<op::Quantise>() ? std::make_shared<const Quantiser>(context, last) : nullptr;
}

}  // namespace

Epilogue::Prefix Epilogue::match_prefix(const Context& context, const Group& group) {
  const Graph& graph = context.graph;
  const Shape& shape = graph[group.first()].type.shape;
  Prefix prefix;
  if (graph[group.first()].type.dtype != f32) return prefix;
  const auto next = [&](Fn fn) { return chained_operand(graph, group, prefix.nodes, fn); };
  if (const auto added = next(Fn::add)) {
    const Shape& own = graph[*added].type.shape;
    if (!own.empty() && own.back() == shape.back() && product(own) == own.back()) {
      prefix.bias = added;
      ++prefix.nodes;
    }
  }
  if (const auto added = next(Fn::add);
      added && product(graph[*added].type.shape) == product(shape)) {
    prefix.residual = added;
    ++prefix.nodes;
  }
  prefix.low = constant_bound(context, next(Fn::max));
  if (prefix.low) ++prefix.nodes;
  prefix.high = constant_bound(context, next(Fn::min));
  if (prefix.high) ++prefix.nodes;
  return prefix;
}

Epilogue::Epilogue(const Context& context, const Group& group)
    : quantiser_(last_quantiser(context, group)),
      prefix_(match_prefix(context, group)),
      rest_(context,
            std::span(group.nodes)
                .first(group.nodes.size() - (quantiser_ ? 1 : 0))
                .subspan(prefix_.nodes),
            group.nodes[prefix_.nodes - 1]) {}

std::vector<ValueId> Epilogue::reads() const {
  std::vector<ValueId> reads = rest_.reads();
  if (prefix_.bias) reads.push_back(*prefix_.bias);
  if (prefix_.residual) reads.push_back(*prefix_.residual);
  return reads;
}

PlannedEpilogue Epilogue::plan(Planner& planner, const View& result) const {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  PlannedEpilogue planned;
  planned.in_registers_ = {.clamp = prefix_.low || prefix_.high,
                           .low = prefix_.low.value_or(-kInfinity),
                           .high = prefix_.high.value_or(kInfinity)};
  if (prefix_.bias) planned.bias_ = planner.rows(planner.read(*prefix_.bias)).ref;
  if (prefix_.residual) {
    const int64_t columns = result.shape.back();
    const View view = planner.read(*prefix_.residual);
    const auto strides =
        reshaped_strides(view.shape, view.strides, {result.numel() / columns, columns});
    const bool in_place = strides && (columns == 1 || (*strides)[1] == 1);
    planned.residual_ = in_place ? view.ref : planner.dense(view).ref;
    planned.in_registers_.residual_stride = in_place ? (*strides)[0] : columns;
    planned.residual_bytes_ = static_cast<double>(view.bytes());
  }
  View floats = result;
  if (quantiser_) floats.dtype = f32;  // For its shape alone: the rest is told where its rows lie.
  planned.rest_ = rest_.bind(planner, floats);
  planned.quantiser_ = quantiser_.get();
  return planned;
}

void PlannedEpilogue::requantise(const Region& region, const float* rows, uint8_t* result,
                                 int64_t stride) const {
  quantiser_->run({.x = rows + region.column,
                   .x_stride = stride,
                   .rows = region.rows,
                   .channels = region.columns,
                   .bytes = result + region.row * stride + region.column,
                   .byte_stride = stride},
                  region.column);
}

RegisterEpilogue PlannedEpilogue::in_registers(const Frame& frame) const {
  RegisterEpilogue epilogue = in_registers_;
  if (bias_) epilogue.bias = frame.at<float>(*bias_);
  if (residual_) epilogue.residual = frame.at<float>(*residual_);
  return epilogue;
}

}  // namespace fusee::detail::cpu
