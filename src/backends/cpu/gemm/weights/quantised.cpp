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
    const bool split = rounding && rounding->step != 0;
    const std::array by_format{family.multiply_bfloat16, family.multiply_float16,
                               split ? integers.multiply_split_int8 : integers.multiply_int8,
                               integers.multiply_int4};
    const bool waits = rows <= 4;  // Few rows hide no wait for memory.
    Microkernel kernel = of_panels(by_format[static_cast<int>(weights->format)],
                                   {.rate = family.panel_width * (!rounding ? 1
                                                                  : split   ? 1.4
                                                                            : 2.8),
                                    .read_cycles = waits ? 0.5 : 0.15,
                                    .tile_cycles = waits ? 4000.0 : 500.0,
                                    .least_rows = 3});
    if (!rounding) return kernel;
    kernel.layout = {.unit = kBlockDepth, .row_words = kRecordWords * (split ? 2 : 1)};
    kernel.encoding = {.name = "round blocks",
                       .cycles = 0.9,
                       .encode = [round = integers.round, how = *rounding](
                                     const EncodingBlock& block) { round(block, how); },
                       .is_gapless = true};
    return kernel;
  }

  // `words` is the products of words in a cycle. AMX's peak is 256, of which it often gives a
  // quarter, and it is up to four times slower on a core at some times than at others.
  static MicrokernelCosts unit_costs(double words, int elements_in_word, int64_t row_unit) {
    return {.rate = words * elements_in_word,
            .read_cycles = 0.4,
            .tile_cycles = 2000,
            .row_unit = row_unit,
            .unsteadiness = 0.25};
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
    kernel.encoding = {.name = "round rows",
                       .cycles = 0.4,
                       .encode = [round = family.round_bytes, step = rounding->step](
                                     const EncodingBlock& block) { round(block, step); }};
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
  const int axis = conv != nullptr ? 0 : 1;
  const std::optional<QuantisedWeight> weight = find_quantised_weight(graph, node);
  if (!weight) return std::nullopt;
  const Dims shape = evaluate(graph[operand].type.shape, {});
  const int64_t channels = shape[1 - axis], taps = shape.product() / weight->columns / channels;

  const Accuracy accuracy = conv != nullptr ? conv->accuracy : node.as<op::Matmul>()->accuracy;
  const bool is_int8 = weight->format == WeightFormat::int8;
  std::optional<BlockRounding> rounding;
  bool may_round = accuracy == Accuracy::bfloat16;
  if (is_int8 || weight->format == WeightFormat::int4) {
    if (accuracy == Accuracy::int8) {
      rounding = {.format = weight->format, .total = is_int8 ? kInt8Total : kInt4Total};
    } else if (const auto bytes = find_quantised_input(graph, node);
               bytes && is_int8 && channels >= kBlockDepth) {
      rounding = {.format = weight->format, .step = bytes->scale};
    } else {
      return std::nullopt;
    }
    // Bytes that were dequantised stay exact. Patches of floats have no room between their taps.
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
