// Rotary embedding as models spell it, x * cos + concat(-front, back) * sin, in one pass.

#include <array>

#include "backends/cpu/attention/kernels/rotary.h"
#include "backends/cpu/gemm/weights/packed_weights.h"
#include "backends/cpu/steps/ranges.h"
#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {
namespace {

using Operands = std::array<ValueId, 5>;  // x, cos, sin, front and back.

std::optional<Operands> match(const Graph& graph, std::span<const Group> chain) {
  if (chain.size() < 3 || chain[0].nodes.size() != 1 || chain[2].nodes.size() != 3) return {};
  const Node& negated = graph[chain[0].result()];
  const ValueId turned = chain[1].result();
  const Node& joined = graph[turned];
  const Node& sum = graph[chain[2].result()];
  const auto* concat = joined.as<op::Concat>();
  if (!negated.is(Fn::neg) || concat == nullptr || concat->axis != joined.type.rank() - 1 ||
      joined.inputs.size() != 2 || joined.inputs[0] != chain[0].result() ||
      graph[joined.inputs[1]].type != negated.type || !sum.is(Fn::add) || sum.type != joined.type ||
      sum.type.dtype != f32 || sum.type.rank() < 2) {
    return {};
  }
  const std::vector<ValueId>& nodes = chain[2].nodes;
  if (!std::ranges::is_permutation(sum.inputs, std::span(nodes).first(2))) return {};
  const Node* straight = &graph[nodes[0]];
  const Node* crossed = &graph[nodes[1]];
  if (std::ranges::count(straight->inputs, turned) > 0) std::swap(straight, crossed);
  if (!straight->is(Fn::mul) || !crossed->is(Fn::mul)) return {};
  const Operands operands = {straight->inputs[0], straight->inputs[1],
                             crossed->inputs[crossed->inputs[0] == turned ? 1 : 0],
                             negated.inputs[0], joined.inputs[1]};
  for (ValueId whole : std::span(operands).first(3)) {
    const Shape& shape = graph[whole].type.shape;
    if (whole == nodes[0] || whole == nodes[1] || shape.empty() ||
        shape.back() != sum.type.shape.back()) {
      return {};
    }
  }
  return operands;
}

void plan(const RotaryKernels& family, const Operands& operands, Planner& planner) {
  const View result = planner.result();
  const int64_t columns = result.shape.back();
  Dims shape = result.shape;
  std::array<Ref, 5> refs;
  std::vector<Dims> strides;
  for (size_t i = 0; i < operands.size(); ++i) {
    const View view = planner.rows(planner.read(operands[i]));
    refs[i] = view.ref;
    shape.back() = view.shape.back();
    strides.push_back(broadcast_strides(view.shape, view.strides, shape));
    strides.back().pop_back();
  }
  shape.pop_back();
  merge_axes(shape, strides);
  const auto count = static_cast<double>(result.numel());
  emit_ranges(
      planner, {.kernel = "rotary", .flops = 3 * count, .bytes = 2.0 * result.bytes()},
      shape.product(), count / 4,
      [=, &family, out = result.ref](const Frame& frame, int64_t row, int64_t end, std::byte*) {
        const auto at = [&](size_t i) {
          return RotaryOperand{
              frame.at<float>(refs[i]) + element_offset(row, shape, strides[i], shape.size()),
              strides[i].back()};
        };
        for (int64_t rows = 0; row < end; row += rows) {
          rows = std::min(end - row, shape.back() - row % shape.back());
          family.rotate({frame.at<float>(out) + row * columns, at(0), at(1), at(2), at(3), at(4),
                         rows, columns / 2});
        }
      });
}

}  // namespace

std::optional<Step> rotary_step(const Context& context, std::span<const Group>& chain) {
  const std::optional<Operands> operands = match(context.graph, chain);
  if (!operands) return std::nullopt;
  chain = chain.first(3);
  return Step{.reads = {operands->begin(), operands->end()},
              .plan = [&family = kernels<RotaryKernels>(context.isa), operands = *operands](
                          Planner& planner) { plan(family, operands, planner); }};
}

}  // namespace fusee::detail::cpu
