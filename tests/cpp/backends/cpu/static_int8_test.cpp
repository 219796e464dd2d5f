// Products of dequantised bytes, as torchao writes them.

#include "backends/cpu/machine/extensions.h"
#include "support/random_graph.h"
#include "support/setting.h"

namespace fusee::detail::testing {
namespace {

template <class Element>
Tensor bytes_of(DType dtype, const Dims& shape, Element element) {
  Tensor bytes = Tensor::empty(dtype, shape);
  for (int64_t i = 0, count = bytes.numel(); i < count; ++i) {
    bytes.data<uint8_t>()[i] = static_cast<uint8_t>(element(i));
  }
  return bytes;
}

Tensor random_bytes(RandomGraph& g, DType dtype, const Dims& shape) {
  return bytes_of(dtype, shape, [&](int64_t) { return g.between(0, 255); });
}

Value byte_input(RandomGraph& g, const Tensor& bytes) {
  g.inputs.push_back(fenced(bytes));
  return input(g.graph, "bytes", {bytes.dtype(), to_shape(bytes.shape())});
}

Value dequantise(Value bytes, double scale, double zero) {
  Graph& graph = *bytes.graph;
  return emit(op::Dequantise{}, {bytes, scalar(graph, f32, scale), scalar(graph, f32, zero)});
}

Value weight(RandomGraph& g, const Tensor& bytes) {
  return dequantise(constant(g.graph, bytes), 1, 0);
}

// The sums stay below 2^24, so the reference's are exact too.
void expect_exact(RandomGraph& g, Value result, int64_t products, int64_t quantises = 0) {
  g.graph.add_output(result.id);
  const Tensor expected = run_on_reference(g.graph, g.inputs)[0];
  for (const auto& [vnni, amx] : {std::pair("0", "0"), {"1", "0"}, {"1", "1"}}) {
    const Setting settings[] = {{"FUSEE_VNNI", vnni}, {"FUSEE_AMX", amx}};
    for (const cpu::Isa isa : usable_isas()) {
      const cpu::Extensions has = cpu::extensions(isa);
      if ((*vnni == '1' && !has.vnni) || (*amx == '1' && !has.amx_int8)) continue;
      EXPECT_TRUE(agrees(run_on_cpu(g.graph, g.inputs, isa)[0], expected, 0))
          << name(isa) << vnni << amx;
      const std::vector<std::string> kernels = cpu_kernels(g.graph, g.inputs, isa);
      const auto count = [&](std::string_view part) {
        return std::ranges::count_if(kernels,
                                     [&](auto& each) { return each.find(part) != each.npos; });
      };
      EXPECT_EQ(count("int8 fixed"), products);
      EXPECT_EQ(count("fixed amx"), *amx == '1' ? products : 0);
      EXPECT_EQ(count("quantise"), quantises);
      EXPECT_EQ(count("reference"), 0);
    }
  }
}

// Weights and rows have each pattern of signs, and rows rise from faint to saturated. Equal
// magnitudes make the bound on a 16-bit sum tight.
TEST(StaticInt8, SumsNeverOverflow) {
  for (const int zero : {0, 20, 128, 250}) {
    for (const int magnitude : {9, 128}) {
      RandomGraph g;
      const auto sign = [](int64_t i) { return (i / 40 >> i % 4 & 1) * 2 - 1; };
      const Tensor weights = bytes_of(
          i8, {16, 40}, [&](int64_t i) { return std::min<int64_t>(sign(i) * magnitude, 127); });
      const Tensor x = bytes_of(u8, {6 * 64, 40}, [&](int64_t i) {
        const int64_t strip = i / 40 / 6, level = strip < 36 ? strip : 8 * strip - 249;
        return std::clamp<int64_t>(zero + sign(i) * level, 0, 255);
      });
      expect_exact(
          g, matmul(dequantise(byte_input(g, x), 1, zero), swap_axes(weight(g, weights), 0, 1)), 1);
    }
  }
}

// One activation, or one pair, is short as a vector, and still may not fit or may saturate.
TEST(StaticInt8, LoneOutliersAreExact) {
  for (const int zero : {0, 20, 128, 250}) {
    RandomGraph g;
    const Tensor x = bytes_of(u8, {6 * 64, 8}, [&](int64_t i) {
      const int64_t strip = i / 8 / 6;
      return i / 8 % 6 == strip % 6 && i % 8 <= strip % 2 ? 4 * strip + 3 : zero;
    });
    const Tensor weights = bytes_of(i8, {64, 8}, [&](int64_t i) {
      return i < 256 ? g.between(-9, 9) : i % 8 < 2 ? 127 + i / 8 % 2 : 0;
    });
    expect_exact(
        g, matmul(dequantise(byte_input(g, x), 1, zero), swap_axes(weight(g, weights), 0, 1)), 1);
  }
}

TEST(StaticInt8, BytesOfEitherSignArePaddedWithTheirZeroPoint) {
  for (const auto& [dtype, zero] : {std::pair(u8, 0), {u8, 255}, {i8, -128}, {i8, 3}}) {
    RandomGraph g;
    const Value x = dequantise(byte_input(g, random_bytes(g, dtype, {1, 3, 7, 6})), 0.5, zero);
    const op::Conv conv{{{1, 2}, {2, 1}, {2, 1}, {1, 2}}};
    expect_exact(
        g, emit(conv, {transpose(x, {0, 2, 3, 1}), weight(g, random_bytes(g, i8, {21, 3, 3, 3}))}),
        1);
  }
}

TEST(StaticInt8, AnEpilogueStoresBytes) {
  for (const auto& [dtype, low] : {std::pair(u8, 0), {i8, -128}}) {
    RandomGraph g;
    const op::Quantise op{dtype, low + 1, low + 250};
    const auto requantise = [&](Value x, double inverse, double zero) {
      return dequantise(emit(op, {x, scalar(g.graph, f32, inverse), scalar(g.graph, f32, zero)}), 1,
                        zero);
    };
    const Tensor x = g.values({2, 19, 45});
    x.data<float>()[50] = NAN, x.data<float>()[99] = INFINITY;
    const auto linear = [&](Value rows, int64_t columns, int64_t depth) {
      return matmul(rows, swap_axes(weight(g, random_bytes(g, i8, {columns, depth})), 0, 1));
    };
    const Value y = apply(Fn::abs, linear(requantise(g.input(x), 40, low + 100), 70, 45)) - 9000;
    expect_exact(g, linear(requantise(y, 0x1p-8, low + 7), 33, 70), 2, 1);
  }
}

}  // namespace
}  // namespace fusee::detail::testing
