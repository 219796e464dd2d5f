#include "backends/cpu/gemm/quantised_step.h"

#include <cmath>

#include "backends/cpu/conv/conv_step.h"
#include "backends/cpu/conv/static_int8_step.h"
#include "backends/cpu/gemm/matrix_product.h"
#include "core/element.h"

namespace fusee::detail::cpu {
namespace {

std::optional<float> number_in(const Node& node) {
  const auto* held = node.as<op::Constant>();
  if (held == nullptr || held->value.numel() != 1) return std::nullopt;
  return read_element<float>(held->value);
}

// The step of a value that is (bytes - zero) * step, as a dequantisation gives.
std::optional<float> dequantised_step(const Graph& graph, ValueId value) {
  while (graph[value].is_view()) value = graph[value].inputs[0];
  const Node* node = &graph[value];
  if (!node->is(Fn::mul)) return std::nullopt;
  const std::optional<float> step = number_in(graph[node->inputs[1]]);
  if (!step || !(*step > 0x1p-100F && *step < 0x1p100F)) return std::nullopt;
  node = &graph[node->inputs[0]];
  if (!node->is(Fn::sub) || !graph[node->inputs[0]].is<op::Convert>()) return std::nullopt;
  const std::optional<float> zero = number_in(graph[node->inputs[1]]);
  const DType bytes = graph[graph[node->inputs[0]].inputs[0]].type.dtype;
  const float lowest = bytes == i8 ? -128 : 0;
  const bool within =
      zero && *zero == std::round(*zero) && *zero >= lowest && *zero <= lowest + 255;
  return within && (bytes == i8 || bytes == u8) ? step : std::nullopt;
}

bool is_widened_bfloat16(const Graph& graph, ValueId value) {
  while (graph[value].is_view()) value = graph[value].inputs[0];
  return graph[value].is<op::Convert>() && graph[graph[value].inputs[0]].type.dtype == bf16;
}

struct Narrow {
  Isa isa;
  Offer offer;
  const Node* node;
  ValueId input;
  std::optional<Rounding> rounding;
  std::shared_ptr<const NarrowPanels> weights;
  Epilogue epilogue;
  std::shared_ptr<const ByteColumns> byte_columns;

  void operator()(Planner& planner) const {
    NarrowProduct product{isa, {}, weights.get(), rounding, planner.read(input)};
    if (node->is<op::Conv>()) {
      product.patches = describe_patches(planner, *node);
      if (is_pointwise(*product.patches)) product.patches.reset();
    }
    View& view = product.input;
    const Dims shape = {view.numel() / view.shape.back(), view.shape.back()};
    std::optional<Dims> strides = reshaped_strides(view.shape, view.strides, shape);
    if (!strides || (*strides)[1] != 1) {
      view = planner.dense(view);
      strides = dense_strides(shape);
    }
    view = {view.ref, f32, shape, *strides};
    product.result = planner.result();
    product.byte_columns = byte_columns.get();
    product.finish = epilogue.plan(planner, product.result);
    product.arithmetic =
        choose_arithmetic(isa, offer, product.result.numel() / product.result.shape.back());
    const bool on_vectors =
        product.arithmetic.unit == Unit::plain || product.arithmetic.unit == Unit::vnni;
    (on_vectors ? emit_product : emit_matrix_product)(planner, product);
  }
};

}  // namespace

std::optional<Step> narrow_step(const Context& context, const Group& group) {
  const Graph& graph = context.graph;
  const Node& node = graph[group.first()];
  const auto* conv = node.as<op::Conv>();
  const ValueId operand = node.inputs[1];
  if (!context.constants.known(operand) ||
      (conv != nullptr ? conv->groups != 1 : graph[operand].type.rank() != 2)) {
    return std::nullopt;
  }
  const int axis = conv != nullptr ? 0 : 1;
  const std::optional<SmallWeight> weight = find_small_weight(graph, operand, axis);
  if (!weight) return std::nullopt;
  if (std::optional<Step> step = fixed_step(context, group, *weight)) return step;
  const Dims shape = evaluate(graph[operand].type.shape, {});
  const int64_t channels = shape[1 - axis], taps = shape.product() / weight->columns / channels;

  ValueId input = node.inputs[0];
  std::optional<Rounding> rounding;
  if (weight->format == WeightFormat::bfloat16 || weight->format == WeightFormat::float16) {
    // A convolution reuses each weight so often that Winograd's method is worth more than size.
    if (conv != nullptr) return std::nullopt;
  } else if (const auto* rounds = graph[input].as<op::RoundBlocks>()) {
    if (weight->format == WeightFormat::int8 && rounds->total > kLargestInt8Total)
      return std::nullopt;
    rounding = {.total = static_cast<float>(rounds->total)};
    input = graph[input].inputs[0];
  } else if (const auto step = dequantised_step(graph, input); step && channels >= kBlockDepth) {
    rounding = {.step = *step};
  } else {
    return std::nullopt;
  }

  bool may_round = weight->allows_rounding || is_widened_bfloat16(graph, input);
  if (rounding) {
    // Bytes that were dequantised stay exact. Patches of floats have no room between their taps.
    may_round = (weight->allows_rounding || rounding->step != 0) &&
                taps * channels <= kDeepestByteRow && (taps == 1 || channels % kBlockDepth == 0);
  }
  Narrow narrow{.isa = context.isa,
                .offer = offer_for(context.isa, weight->format, may_round),
                .node = &node,
                .input = input,
                .rounding = rounding,
                .weights = context.constants.derive<NarrowPanels>(
                    operand, cat("narrow ", name(context.isa), ' ', axis),
                    [&] { return pack_narrow(context, *weight, channels, taps); }),
                .epilogue = Epilogue(context, group)};
  if (narrow.offer.many_rows == Unit::amx_int8) {
    narrow.byte_columns = context.constants.derive<ByteColumns>(
        operand, cat("byte columns ", name(context.isa), ' ', axis),
        [&] { return survey_columns(context, *narrow.weights, taps * channels); });
  }
  Step step{.reads = narrow.epilogue.reads(), .packed_bytes = narrow.weights->panels.bytes()};
  step.reads.push_back(input);
  step.plan = std::move(narrow);
  return step;
}

}  // namespace fusee::detail::cpu
