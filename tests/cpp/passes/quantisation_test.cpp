#include "passes/quantisation.h"

#include "passes/dependence.h"
#include "passes/passes.h"
#include "passes/quantised_weights.h"
#include "support/random_graph.h"

namespace fusee::detail::testing {
namespace {

class Quantisation : public ::testing::Test, public RandomGraph {
 protected:
  Value number(double value) { return scalar(graph, f32, value); }
  Value held(DType dtype, const Dims& shape) {
    return constant(graph, random_tensor(dtype, shape, random_));
  }

  // Each of these is the second operand of a product 128 deep.
  Value int8(int64_t columns) {
    return emit(op::Dequantise{}, {held(i8, {128, columns}), weight({columns}), number(0)});
  }
  Value int4(int64_t columns) {
    const Value operands[] = {held(u8, {columns, 64}), held(bf16, {columns, 4}), number(8)};
    return swap_axes(emit(op::Dequantise{2, 32}, operands), 0, 1);
  }

  Value round_trip(Value x, Value scale) {
    const Value bytes = emit(op::Quantise{u8, 0, 255}, {x, 1 / scale, number(100)});
    return emit(op::Dequantise{}, {bytes, scale, number(100)});
  }

  // Optimises the graph, which has to keep its results.
  void optimise_graph() {
    const std::vector<Tensor> expected = run_on_reference(graph, inputs);
    graph = optimise(graph);
    const std::vector<Tensor> actual = run_on_reference(graph, inputs);
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(agrees(actual[i], expected[i], 1e-5));
  }

  // The operators that run in each call.
  std::string operators() const {
    const std::vector<bool> constant = constant_values(graph);
    std::vector<std::string_view> names;
    for (ValueId value = 0; value < graph.size(); ++value) {
      if (!constant[value] && !graph[value].is<op::Input>()) {
        names.push_back(op_name(graph[value].op));
      }
    }
    return join(names, " ");
  }

  // Each matmul's accuracy, and the type of its weight's values if that is quantised.
  using Products = std::vector<std::pair<Accuracy, std::string>>;
  Products products() const {
    Products found;
    for (ValueId value = 0; value < graph.size(); ++value) {
      if (!graph[value].is<op::Matmul>()) continue;
      const std::optional<ValueId> weight = quantised_weight(graph, graph[value]);
      found.emplace_back(graph[value].as<op::Matmul>()->accuracy,
                         weight ? cat(graph[graph[*weight].inputs[0]].type) : "");
    }
    return found;
  }

 private:
  std::mt19937 random_;
};

using enum Accuracy;

TEST_F(Quantisation, ProductsMergeOnlyWithinAnAccuracyAndAFormat) {
  const Value x = input({3, 128});
  for (const int64_t columns : {70, 80}) {
    for (const Value b : {int8(columns), int4(columns)}) {
      graph.add_output(emit(op::Matmul{Accuracy::int8}, {x, b}).id);
    }
    graph.add_output(emit(op::Matmul{int16}, {x, weight({128, columns})}).id);
    graph.add_output(matmul(x, weight({128, columns})).id);
    graph.add_output(matmul(x, convert(held(f16, {128, columns}), f32)).id);
  }
  optimise_graph();
  EXPECT_EQ(products(), (Products{{Accuracy::int8, "int8[150, 128]"},
                                  {Accuracy::int8, "uint8[150, 64]"},
                                  {int16, ""},
                                  {exact, ""},
                                  {exact, "float16[150, 128]"}}));
}

TEST_F(Quantisation, AColumnScaleIsFoldedIntoTheWeightsScale) {
  const Value x = input({3, 128});
  graph.add_output((emit(op::Matmul{Accuracy::int8}, {x, int8(70)}) * weight({70})).id);
  graph.add_output((emit(op::Matmul{int16}, {x, weight({128, 70})}) * 0.3).id);
  optimise_graph();
  EXPECT_EQ(operators(), "matmul matmul");
  EXPECT_EQ(products(), (Products{{Accuracy::int8, "int8[70, 128]"}, {int16, ""}}));
}

TEST_F(Quantisation, AGatedConvolutionKeepsItsAccuracy) {
  const Value gated = input({1, 90, 8}) * apply(Fn::sigmoid, input({1, 1, 8}));
  graph.add_output(emit(op::Conv{{{1}, {1}, {0}, {0}}, 1, int16}, {gated, weight({4, 8, 1})}).id);
  optimise_graph();
  EXPECT_EQ(products(), (Products{{int16, ""}}));
}

TEST_F(Quantisation, OnlyActivationsThatWereBfloat16MayBeRoundedToIt) {
  const Value x = input({3, 128}), half = held(bf16, {128, 70});
  graph.add_output(matmul(convert(x, bf16), half).id);
  graph.add_output(matmul(x, convert(half, f32)).id);
  optimise_graph();
  EXPECT_EQ(products(), (Products{{bfloat16, "bfloat16[70, 128]"}, {exact, "bfloat16[70, 128]"}}));
}

TEST_F(Quantisation, TransposesCancelAcrossIt) {
  const Value x = transpose(input({2, 5, 3}), {0, 2, 1});
  const Value scale = constant(graph, tensor_of(f32, {3, 1}, {0.5, 0.02, 0.1}));
  graph.add_output(transpose(round_trip(x, scale), {0, 2, 1}).id);
  optimise_graph();
  EXPECT_EQ(operators(), "quantise dequantise");
}

TEST_F(Quantisation, SlicesAreHoistedAcrossIt) {
  const Value bytes = emit(op::Quantise{u8, 0, 255}, {input({5, 4}), number(30), number(100)});
  const Value unpacked = emit(op::Dequantise{2, 4}, {bytes, weight({5, 2}), number(8)});
  graph.add_output(slice(unpacked, 0, 3, 1).id);
  optimise_graph();
  EXPECT_EQ(operators(), "slice quantise dequantise");
}

TEST_F(Quantisation, WhatNoKernelTakesIsFused) {
  EXPECT_TRUE(check(round_trip(input({7, 9}), number(0.02))));
  EXPECT_EQ(cpu_kernels(graph, inputs, cpu::best_isa()).size(), 1);
  const Value bytes = convert(input({5, 6}) * 20 + 100, u8);
  EXPECT_TRUE(check(emit(op::Dequantise{4, 8}, {bytes, held(f16, {5, 3}), held(u8, {3})})));
}

TEST_F(Quantisation, AnIntegerProductReadsTheBytesAndNothingDequantisesThem) {
  const Value y = matmul(input({9, 1}), weight({1, 128}));
  EXPECT_TRUE(check(matmul(round_trip(y, number(0.03)), int8(70))));
  const std::vector<std::string> kernels = cpu_kernels(graph, inputs, cpu::best_isa());
  ASSERT_EQ(kernels.size(), 3);
  EXPECT_EQ(kernels[1], "quantise");
  EXPECT_TRUE(kernels[2].starts_with("gemm int8 fixed"));
}

TEST_F(Quantisation, WeightsThatAreArgumentsMayHaveAnySize) {
  const Size columns = graph.add_symbol({});
  const Value bytes = detail::input(graph, "bytes", {i8, {columns, 128}});
  inputs.push_back(tensor_of(i8, {3, 128}, std::vector<double>(3 * 128, -5)));
  const Value b = swap_axes(emit(op::Dequantise{}, {bytes, number(0.5), number(0)}), 0, 1);
  EXPECT_TRUE(check(matmul(round_trip(input({9, 128}), number(0.03)), b)));
}

TEST_F(Quantisation, WeightsThatNoKernelReadsGiveTheirResults) {
  const Value x = input({3, 128});
  const auto dequantise = [&](Value scale, Value zero) {
    return emit(op::Dequantise{}, {held(i8, {128, 70}), scale, zero});
  };
  for (const Value b : {dequantise(weight({128, 1}), number(0)), dequantise(number(2), number(3)),
                        dequantise(weight({70}), held(i8, {70}))}) {
    EXPECT_TRUE(check(emit(op::Matmul{Accuracy::int8}, {x, b}) * 0.5));
  }
}

}  // namespace
}  // namespace fusee::detail::testing
