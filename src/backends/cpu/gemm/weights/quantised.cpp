#include <array>

#include "backends/cpu/gemm/weights/byte_columns.h"
#include "backends/cpu/gemm/weights/units.h"
#include "backends/cpu/gemm/weights/weights.h"

namespace fusee::detail::cpu {
namespace {

constexpr const char* kFormatNames[] = {" bfloat16", " float16", " int8", " int4"};

// Gives the microkernel for each number of rows.
struct Kernels {
  Isa isa;
  Offer offer;
  std::optional<BlockRounding> rounding;  // If the weights are integers.
  std::shared_ptr<const QuantisedPanels> weights;
  std::shared_ptr<const std::vector<float>> amx_table;
  int64_t depth;

  Microkernel operator()(int64_t rows) const {
    const Arithmetic arithmetic = choose_arithmetic(isa, offer, rows);
    const Unit unit = arithmetic.unit;
    Microkernel kernel = unit == Unit::plain || unit == Unit::vnni ? on_vectors(unit, rows)
                         : unit == Unit::amx_int8 ? on_amx_int8(arithmetic.fallback)
                                                  : on_bfloat16_unit(unit);
    kernel.name = cat(kFormatNames[static_cast<int>(weights->format)], arithmetic.suffix);
    return kernel;
  }

  Microkernel of_panels(void (*multiply)(const GemmBlock&), const MicrokernelCosts& costs) const {
    const int64_t width = kernels<QuantisedKernels>(isa).panel_width;
    return {.multiply = multiply,
            .panel_width = width,
            .panel_stride = weights->panels.stride(),
            .column_unit = width,
            .costs = costs,
            .table = weights->scales.data()};
  }

  Microkernel on_vectors(Unit unit, int64_t rows) const {
    const auto& family = kernels<QuantisedKernels>(isa);
    const IntegerKernels& integers = integer_kernels(isa, unit);
    const std::array by_format{family.multiply_bfloat16, family.multiply_float16,
                               integers.multiply_int8, integers.multiply_int4};
    Microkernel kernel = of_panels(by_format[static_cast<int>(weights->format)],
                                   vector_costs(family.panel_width * (rounding ? 2.8 : 1), rows));
    if (!rounding) return kernel;
    kernel.layout = {.unit = kBlockDepth, .row_words = kRecordWords};
    kernel.encoding = {.name = "round blocks",
                       .cycles = 0.9,
                       .encode = [round = integers.round, how = *rounding](
                                     const EncodingBlock& block) { round(block, how); },
                       .is_gapless = true};
    return kernel;
  }

  Microkernel on_bfloat16_unit(Unit unit) const {
    const AmxKernels& family = amx_kernels(isa);
    Microkernel kernel =
        unit == Unit::amx_bf16
            ? of_panels(family.multiply_bfloat16_amx, unit_costs(100, 2, 2 * kAmxRows))
            : of_panels(family.multiply_bfloat16, unit_costs(24, 2, 1));
    kernel.layout = {.unit = kAmxBytes / 2, .row_words = kAmxWords};
    kernel.encoding = {.name = "round bfloat16", .cycles = 0.4, .encode = family.round_bfloat16};
    return kernel;
  }

  Microkernel on_amx_int8(Unit fallback) const {
    const AmxKernels& family = amx_kernels(isa);
    const bool is_int4 = weights->format == WeightFormat::int4;
    Microkernel kernel = of_panels(is_int4 ? family.multiply_int4_amx : family.multiply_int8_amx,
                                   unit_costs(100, 4, 2 * kAmxRows));
    kernel.layout = {.unit = kAmxBytes, .row_words = 2 * kAmxWords, .header_words = kAmxWords};
    kernel.encoding = {.name = "round rows", .cycles = 0.4, .encode = family.round_bytes};
    kernel.table = amx_table->data();
    kernel.table_stride = std::ssize(weights->scales);
    if (is_int4) {
      kernel.scratch_words = round_up(depth, kAmxBytes) / 4 * kernel.panel_width;
      kernel.costs.read_cycles *= 4;  // Each word is widened to two, which are read in turn.
    }
    kernel.fallback_flag = kRowIsUneven;
    kernel.fallback = std::make_shared<const Microkernel>(on_vectors(fallback, kAmxRows));
    return kernel;
  }
};

}  // namespace

std::optional<Weights> quantised_weights(const Context& context, const Node& node) {
  const Graph& graph = context.graph;
  const auto* conv = node.as<op::Conv>();
  const ValueId operand = node.inputs[1];
  if (!context.constants.known(operand) ||
      (conv != nullptr ? conv->groups != 1 : graph[operand].type.rank() != 2)) {
    return std::nullopt;
  }
  if (std::optional<Weights> weights = static_int8_weights(context, node)) return weights;
  const int axis = conv != nullptr ? 0 : 1;
  const std::optional<QuantisedWeight> weight = find_quantised_weight(graph, node);
  if (!weight) return std::nullopt;
  const Dims shape = evaluate(graph[operand].type.shape, {});
  const int64_t channels = shape[1 - axis], taps = shape.product() / weight->columns / channels;

  const Accuracy accuracy = accuracy_of(node);
  const bool is_int8 = weight->format == WeightFormat::int8;
  std::optional<BlockRounding> rounding;
  bool may_round = accuracy == Accuracy::bfloat16;
  if (is_int8 || weight->format == WeightFormat::int4) {
    if (accuracy != Accuracy::int8) return std::nullopt;
    rounding = {.format = weight->format, .total = is_int8 ? kInt8Total : kInt4Total};
    // Patches of floats have no room between their taps.
    may_round = taps * channels <= kDeepestByteRow && (taps == 1 || channels % kBlockDepth == 0);
  }
  Kernels kernels{.isa = context.isa,
                  .offer = offer_for(context.isa, weight->format, may_round),
                  .rounding = rounding,
                  .weights = context.constants.derive<QuantisedPanels>(
                      operand, cat("quantised ", name(context.isa), ' ', axis),
                      [&] { return pack_quantised(context, *weight, channels, taps); }),
                  .depth = taps * channels};
  if (kernels.offer.many_rows == Unit::amx_int8) {
    kernels.amx_table = context.constants.derive<std::vector<float>>(
        operand, cat("amx table ", name(context.isa), ' ', axis),
        [&] { return survey_columns(context, *kernels.weights, taps * channels); });
  }
  return Weights{{kernels.weights, &kernels.weights->panels}, kernels};
}

}  // namespace fusee::detail::cpu
