// int8 weights that meet statically quantised activations.

#include <bit>
#include <cstring>
#include <numeric>

#include "backends/cpu/gemm/inputs/bytes.h"
#include "backends/cpu/gemm/weights/units.h"
#include "backends/cpu/gemm/weights/weights.h"
#include "backends/cpu/machine/cache_model.h"
#include "backends/cpu/steps/quantisation.h"
#include "backends/cpu/steps/static_operand.h"
#include "runtime/thread_pool.h"

namespace fusee::detail::cpu {
namespace {

struct StaticPanels {
  PackedWeights panels;         // Each of its matrices is a panel.
  std::vector<int32_t> totals;  // Of each column's weights.
};

// The largest squared length of the weights in one of a block's two sums. With activations that
// are never negative, the weights of either sign can only offset those of the other.
int32_t largest_squares(const int8_t* block, ByteSigns signs) {
  int32_t all[4] = {}, positive[4] = {};
  for (int i = 0; i < kStaticBlock; i += 4) {
    for (int j = 0; j < 4; ++j) {
      const int8_t weight = block[i + j];
      all[j] += weight * weight;
      positive[j] += weight * std::max<int8_t>(weight, 0);
    }
  }
  const auto of_sum = [&](int j) {
    const int32_t both = all[j] + all[j + 1], above = positive[j] + positive[j + 1];
    return signs == ByteSigns::centred_rows ? both : std::max(above, both - above);
  };
  return std::max(of_sum(0), of_sum(2));
}

// A measure is at least a quarter of the activations' squared length.
float limit_for(int32_t squares) {
  return std::bit_cast<float>(
      std::min(INT16_MAX * INT16_MAX / (4 * std::max(squares, 1)), kLargestMeasure - 1));
}

// `values` is dense [columns, channels, taps...]. The depth runs over taps, then channels.
StaticPanels pack(const Context& context, const Tensor& values, ByteSigns signs) {
  const int64_t width = kernels<StaticInt8Kernels>(context.isa).panel_width;
  const int64_t columns = values.shape()[0], channels = values.shape()[1];
  const int64_t depth = values.numel() / columns, taps = depth / channels;
  const int64_t quads = static_quads(depth), blocks = ceil_div(depth, kStaticBlock);
  const int64_t count = ceil_div(columns, width);
  StaticPanels packed{PackedWeights(count, quads * width + round_up(blocks, kLineFloats)),
                      std::vector(count * width, 0)};
  const uint32_t offsets = signs == ByteSigns::centred_rows ? 0x80808080U : 0;
  ParallelRegion(context.threads)
      .for_each(count, 4 * quads, [&](int64_t index, std::byte* scratch) {
        auto* in_order = reinterpret_cast<int8_t*>(scratch);
        float* panel = packed.panels.matrix(index);
        std::vector<int32_t> squares(blocks);
        for (int64_t lane = 0; lane < width; ++lane) {
          const int64_t column = index * width + lane;
          std::memset(in_order, 0, 4 * quads);
          for (int64_t tap = 0; column < columns && tap < taps; ++tap) {
            const int8_t* in = values.data<int8_t>() + column * depth + tap;
            for (int64_t c = 0; c < channels; ++c) in_order[tap * channels + c] = in[c * taps];
          }
          packed.totals[column] = std::accumulate(in_order, in_order + depth, 0);
          for (int64_t i = 0; i < blocks; ++i) {
            squares[i] = std::max(squares[i], largest_squares(in_order + i * kStaticBlock, signs));
          }
          for (int64_t quad = 0; quad < quads; ++quad) {
            uint32_t word;
            std::memcpy(&word, in_order + 4 * quad, sizeof word);
            word ^= offsets;
            std::memcpy(panel + quad * width + lane, &word, sizeof word);
          }
        }
        std::ranges::transform(squares, panel + quads * width, limit_for);
      });
  return packed;
}

std::vector<float> make_table(const Tensor& scales, const StaticPanels& packed, int64_t columns,
                              const StaticOperand& operand) {
  const size_t stride = packed.totals.size();
  std::vector<float> table(kStaticTableRows * stride);
  for (int64_t column = 0; column < columns; ++column) {
    float* own = &table[column];
    own[0] = scales.data<float>()[scales.numel() == 1 ? 0 : column] * operand.scale;
    own[kStaticStarts * stride] = std::bit_cast<float>(-operand.zero * packed.totals[column]);
    own[kStaticZeros * stride] = static_cast<float>(operand.zero);
  }
  return table;
}

ByteInput describe_input(const Context& context, const StaticOperand& operand, ByteSigns signs) {
  const Node& node = context.graph[operand.node];
  const int centre = signs == ByteSigns::centred_rows ? operand.zero : 0;
  if (node.is<op::Quantise>()) {
    return {.quantiser = std::make_shared<const Quantiser>(context, node),
            .padding = static_cast<uint8_t>(operand.zero - centre)};
  }
  const int to_unsigned = context.graph[node.inputs[0]].type.dtype == i8 ? 128 : 0;
  return {.shift = static_cast<uint8_t>(to_unsigned - centre),
          .padding = static_cast<uint8_t>(operand.zero - to_unsigned)};
}

// Gives the microkernel for each number of rows.
struct Kernels {
  Isa isa;
  Offer offer;
  ByteSigns signs;
  bool is_conv;
  int64_t depth;
  std::shared_ptr<const StaticPanels> weights;
  std::shared_ptr<const std::vector<float>> table;
  std::shared_ptr<const ByteInput> input;

  Microkernel operator()(int64_t rows) const {
    const auto& family = kernels<StaticInt8Kernels>(isa);
    const Arithmetic arithmetic = choose_arithmetic(isa, offer, rows);
    Microkernel kernel{.name = cat(" int8 fixed", arithmetic.suffix),
                       .family = is_conv ? "conv" : "gemm",
                       .multiply = arithmetic.unit == Unit::vnni      ? family.multiply_vnni
                                   : signs == ByteSigns::centred_rows ? family.multiply_centred
                                                                      : family.multiply,
                       .panel_width = family.panel_width,
                       .panel_stride = weights->panels.stride(),
                       .column_unit = family.panel_width,
                       .layout = kStaticLayout,
                       .bytes = input,
                       .costs = vector_costs(2.6 * family.panel_width, rows),
                       .table = table->data(),
                       .table_stride = std::ssize(weights->totals),
                       .row_scratch_words = 2 * ceil_div(depth, kStaticBlock)};
    if (input->quantiser) kernel.encoding = quantising(input->quantiser);
    if (arithmetic.unit == Unit::amx_int8) {
      kernel.multiply = amx_kernels(isa).multiply_static_amx;
      kernel.costs = unit_costs(100, 4, 2 * kAmxRows);
    }
    return kernel;
  }
};

}  // namespace

std::optional<Weights> static_int8_weights(const Context& context, const Node& node) {
  const std::optional<StaticOperand> operand = find_static_operand(context.graph, node);
  if (!operand) return std::nullopt;
  const QuantisedWeight weight = find_quantised_weight(context.graph, node).value();
  const ByteSigns signs = choose_signs(context.isa, operand->zero);
  const auto packed = context.constants.derive<StaticPanels>(
      weight.values, cat("static ", name(context.isa), ' ', static_cast<int>(signs)),
      [&](const Tensor& values) { return pack(context, values.dense(), signs); });
  const Tensor scales = context.constants.evaluate(weight.scale).dense();
  const Kernels kernels{
      .isa = context.isa,
      .offer = offer_for(context.isa, WeightFormat::int8, true),
      .signs = signs,
      .is_conv = node.is<op::Conv>(),
      .depth = *product(context.graph[weight.values].type.shape).constant() / weight.columns,
      .weights = packed,
      .table = std::make_shared<const std::vector<float>>(
          make_table(scales, *packed, weight.columns, *operand)),
      .input = std::make_shared<const ByteInput>(describe_input(context, *operand, signs))};
  return Weights{{packed, &packed->panels}, kernels, context.graph[operand->node].inputs[0]};
}

}  // namespace fusee::detail::cpu
