#include "precision/precision.h"

#include <cmath>

#include "core/element.h"
#include "precision/codes.h"
#include "support/int8_oracle.h"
#include "support/random_graph.h"
#include "support/setting.h"

namespace fusee::detail::testing {
namespace {

using enum Precision;

constexpr std::pair<Precision, std::string_view> kAll[] = {
    {bfloat16, "bfloat16"}, {float16, "float16"}, {int8, "int8"}, {int4, "int4"}};

Graph shrunk(const Graph& graph, Precision precision) {
  const Program program{.methods = {{.variants = {{graph}}}}};
  return with_precision(program, precision, 1).methods[0].variants[0].graph;
}

// Adds the output. A last product is never int4, so another follows it.
void shrink(RandomGraph& g, Value result, Precision precision) {
  g.graph.add_output(result.id);
  const int64_t columns = *result.size(-1).constant();
  if (precision == int4) {
    const Value steady = apply(Fn::min, apply(Fn::abs, result), -1);  // Rounds alike everywhere.
    g.graph.add_output(matmul(steady, g.weight({columns, 8200 / columns + 1})).id);
  }
  g.graph = shrunk(g.graph, precision);
}

int64_t count_kernels(const RandomGraph& g, std::string_view name) {
  return std::ranges::count_if(cpu_kernels(g.graph, g.inputs, cpu::best_isa()),
                               [&](const std::string& kernel) { return kernel.starts_with(name); });
}

Tensor filled(const Dims& shape, const std::function<float(int64_t)>& element) {
  Tensor tensor = Tensor::empty(f32, shape);
  for (int64_t i = 0, count = tensor.numel(); i < count; ++i) tensor.data<float>()[i] = element(i);
  return tensor;
}

TEST(Precision, ProductsTakeAnySizesAndEpilogue) {
  for (const auto& [precision, name] : kAll) {
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 13}) {
      RandomGraph g(rows);
      const int64_t depth = precision == int4 ? 32 * g.between(2, 5) : g.between(65, 160);
      const int64_t columns = 8200 / depth + g.between(1, 40);
      const Value weight =
          rows % 2 == 0 ? g.weight({depth, columns}) : swap_axes(g.weight({columns, depth}), 0, 1);
      const Value y = matmul(slice(g.input({rows, depth + 3}), 1, 1, depth), weight);
      const Value sum = y * g.weight({columns}) + g.weight({columns}) + g.input({rows, columns});
      shrink(g, apply(Fn::tanh, sum * 0.01), precision);
      EXPECT_EQ(count_kernels(g, cat("gemm ", name)), 1) << name << rows;
      EXPECT_TRUE(matches_rounded_blocks(g.graph, g.inputs)) << name << rows;
    }
  }
}

TEST(Precision, ResultsDoNotDependOnTheThreads) {
  for (const auto& [precision, name] : kAll) {
    RandomGraph g;
    shrink(g, matmul(g.input({3, 50, 192}), g.weight({192, 90})), precision);
    EXPECT_TRUE(g.ignores_threads()) << name;
  }
}

TEST(Precision, ProductsOfOneValueStayMerged) {
  for (const auto& [precision, name] : kAll) {
    RandomGraph g;
    const Value x = g.input({7, 128});
    const Value parts[] = {matmul(x, g.weight({128, 70})), matmul(x, g.weight({128, 65}))};
    shrink(g, concat(parts, 1), precision);
    EXPECT_EQ(count_kernels(g, cat("gemm ", name)), 1) << name;
    EXPECT_TRUE(matches_rounded_blocks(g.graph, g.inputs)) << name;
  }
}

TEST(Precision, ProductsStayIntegerWhenFewRowsAreKept) {
  RandomGraph g;
  const Value x = g.input({2, 5, 128});
  g.graph.add_output(matmul(x, g.weight({128, 70})).id);
  shrink(g, slice(matmul(x, g.weight({128, 65})), 1, 4, 1), int8);
  EXPECT_EQ(count_kernels(g, "gemm"), count_kernels(g, "gemm int8"));
  EXPECT_TRUE(matches_rounded_blocks(g.graph, g.inputs));
}

// Equal magnitudes give the largest sums, and lone pairs the largest products of two.
TEST(Precision, NarrowSumsNeverOverflow) {
  for (const char* vnni : {"0", "1"}) {
    const Setting settings[] = {{"FUSEE_VNNI", vnni}, {"FUSEE_AMX", "0"}};
    for (const Precision precision : {int8, int4}) {
      RandomGraph g;
      const auto sign = [](int64_t pattern, int64_t k) { return (pattern >> k % 4 & 1) * 2 - 1; };
      const Tensor x = filled({48, 128}, [&](int64_t i) {
        const int64_t row = i / 128, k = i % 128;
        const float uneven = 1 + 0.03F * static_cast<float>(g.between(-1, 1));
        return sign(row, k) * (row < 16 ? 1 : row < 32 ? uneven : k % 32 < 2 ? 1 : 0);
      });
      const Tensor weight = filled({128, 80}, [&](int64_t i) { return sign(i % 80, i / 80); });
      shrink(g, matmul(g.input(x), constant(g.graph, weight)), precision);
      EXPECT_TRUE(matches_rounded_blocks(g.graph, g.inputs));
    }
  }
}

TEST(Precision, AnActivationThatIsNotFiniteSpoilsItsRowAlone) {
  RandomGraph g;
  const Tensor x = g.values({4, 100});
  x.data<float>()[5] = NAN, x.data<float>()[199] = -INFINITY;
  std::fill_n(x.data<float>() + 200, 100, 0);
  shrink(g, matmul(g.input(x), g.weight({100, 90})), int8);
  EXPECT_TRUE(matches_rounded_blocks(g.graph, g.inputs));
  const Tensor y = run_on_cpu(g.graph, g.inputs, cpu::best_isa())[0];
  EXPECT_TRUE(std::isnan(y.data<float>()[0]) && std::isnan(y.data<float>()[90]));
  EXPECT_EQ(y.data<float>()[180], 0);
  EXPECT_TRUE(std::isfinite(y.data<float>()[270]));
}

TEST(Precision, AWeightThatWouldNotBeFiniteStaysAsItIs) {
  for (const auto& [precision, large] : {std::pair(float16, 1e5F), std::pair(int8, INFINITY)}) {
    RandomGraph g;
    const Tensor weight = g.values({100, 90});
    weight.data<float>()[7] = large;
    g.graph.add_output(matmul(g.input({2, 100}), constant(g.graph, weight)).id);
    EXPECT_EQ(shrunk(g.graph, precision).size(), g.graph.size());
  }
}

TEST(Precision, EveryFloat16IsWidenedExactly) {
  RandomGraph g;
  const Tensor all = Tensor::empty(f16, {1, 65536});
  for (int bits = 0; bits < 65536; ++bits) all.data<uint16_t>()[bits] = bits;
  const Value y =
      matmul(g.input(tensor_of(f32, {1, 1}, {1})), convert(constant(g.graph, all), f32));
  g.graph.add_output(y.id);
  EXPECT_EQ(count_kernels(g, "gemm float16"), 1);
  EXPECT_TRUE(matches_reference(g.graph, g.inputs, 0));
}

TEST(Precision, ConvolutionsTakeAnyWindowAndPadding) {
  const Setting blocks("FUSEE_AMX", "0");  // arithmetic_test.cpp has its rounding.
  for (unsigned seed = 0; seed < 9; ++seed) {
    RandomGraph g(seed);
    const int64_t taps = seed % 3 + 1, channels = g.between(32, 70);
    const int64_t filters = 8200 / (channels * taps * taps) + g.between(1, 9);
    const op::Sliding sliding{
        {seed / 3 % 2 + 1, 1}, {1, g.between(1, 2)}, {taps / 2, 0}, {0, taps - 1}};
    const Value image = transpose(g.input({2, channels, 4, 5}), {0, 2, 3, 1});
    const Value y = emit(op::Conv{sliding}, {image, g.weight({filters, channels, taps, taps})});
    shrink(g, apply(Fn::max, y * g.weight({filters}) + g.weight({filters}), 0), int8);
    EXPECT_EQ(count_kernels(g, "gemm int8") + count_kernels(g, "conv gemm int8"), 1) << seed;
    EXPECT_TRUE(matches_rounded_blocks(g.graph, g.inputs)) << seed;
  }
}

TEST(Precision, TheFirstSmallFiltersOfALargeNetworkStayFloat) {
  for (const int64_t filters : {100, 2200}) {
    RandomGraph g;
    const op::Conv conv{{{1}, {1}, {0}, {0}}};
    const Value first = emit(conv, {g.input({1, 1, 32}), g.weight({1024, 32, 1})});
    const Tensor ones = filled({filters, 1024, 1}, [](int64_t) { return 1; });
    Value y = emit(conv, {first, constant(g.graph, ones)});
    for (int i = 0; i < 3; ++i) y = y + emit(conv, {first, constant(g.graph, ones)});
    shrink(g, y, int8);
    int rounded = 0;
    for (ValueId value = 0; value < g.graph.size(); ++value) {
      rounded += allows_int8(g.graph[value]) ? 1 : 0;
    }
    EXPECT_EQ(rounded, filters == 100 ? 5 : 4);
  }
}

TEST(Precision, AFiltersRoundingErrorsCancel) {
  for (const int64_t taps : {1, 9}) {
    RandomGraph g;
    const Tensor filters = g.values({4, 200, taps});
    const Codes codes = encode(filters, int8, 1).value();
    const int64_t run = taps > 1 ? taps : 200;
    for (int64_t first = 0; first < filters.numel(); first += run) {
      const float scale = codes.scales.value().data<float>()[first / (200 * taps)];
      double total = 0;
      for (int64_t i = first; i < first + run; ++i) {
        const double error = filters.data<float>()[i] / scale - codes.values.data<int8_t>()[i];
        EXPECT_LT(std::abs(error), 1);
        total += error;
      }
      EXPECT_LT(std::abs(total), 0.501);
    }
  }
}

TEST(Precision, DequantisedBytesAreMultipliedExactly) {
  for (const int zero : {-128, 3, 127}) {
    RandomGraph g;
    const auto bytes = [&](const Dims& shape) {
      Tensor tensor = Tensor::empty(i8, shape);
      for (int64_t i = 0, count = tensor.numel(); i < count; ++i) {
        const int64_t row = i / shape[1];
        tensor.data<int8_t>()[i] = row == 0 ? -128 : row == 1 ? 127 : g.between(-128, 127);
      }
      return tensor;
    };
    g.inputs.push_back(bytes({9, 70}));
    const auto number = [&](double value) { return scalar(g.graph, f32, value); };
    const Value x =
        emit(op::Dequantise{}, {input(g.graph, "x", {i8, {9, 70}}), number(0.37), number(zero)});
    const Value weight = emit(op::Dequantise{},
                              {constant(g.graph, bytes({120, 70})), g.weight({120, 1}), number(0)});
    EXPECT_TRUE(g.check(matmul(x, swap_axes(weight, 0, 1))));
    EXPECT_EQ(count_kernels(g, "gemm int8"), 1);
  }
}

TEST(RoundBlocks, TakesTheSmallestStepThatKeepsEachLimit) {
  const auto rounded = [](int64_t total, const std::vector<double>& values) {
    const Tensor x = tensor_of(f32, {std::ssize(values)}, values);
    Graph graph;
    graph.add_output(emit(op::RoundBlocks{total}, {input(graph, "x", {f32, {x.numel()}})}).id);
    const Tensor y = run_on_reference(graph, std::span(&x, 1))[0];
    return std::vector<double>(y.data<float>(), y.data<float>() + y.numel());
  };
  EXPECT_EQ(rounded(247, {254, -3.2, 0.9}), (std::vector<double>{254, -4, 0}));
  EXPECT_EQ(rounded(247, {100, 154, 3.2}), (std::vector<double>{100, 154, 4}));
  EXPECT_EQ(rounded(10, {12, -8, 5, 0, 20}), (std::vector<double>{12, -8, 4, 0, 20}));
}

}  // namespace
}  // namespace fusee::detail::testing
