#include "passes/passes.h"

#include "ir/text_form.h"
#include "ir/verifier.h"
#include "passes/dependence.h"
#include "passes/fusion.h"
#include "support/compare.h"

namespace fusee::detail {
namespace {

// A graph from text, in which `@n` is a random weight of the nth shape.
Graph graph_of(std::string_view text, const std::vector<Dims>& weight_shapes = {}) {
  std::mt19937 random(1);
  std::vector<Tensor> weights;
  for (const Dims& shape : weight_shapes)
    weights.push_back(testing::random_tensor(f32, shape, random));
  return parse_graph(text, weights);
}

// The operators that run in each call after a pass, which must have kept the graph's results.
std::string after(Graph (*pass)(const Graph&), const Graph& graph) {
  const Graph result = pass(graph);
  verify(result);
  std::mt19937 random(2);
  std::vector<Tensor> inputs;
  for (ValueId input : graph.inputs()) {
    const Type& type = graph[input].type;
    inputs.push_back(testing::random_tensor(type.dtype, evaluate(type.shape, Ints{3, 5}), random));
  }
  const std::vector<Tensor> expected = testing::run_on_reference(graph, inputs);
  const std::vector<Tensor> actual = testing::run_on_reference(result, inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(testing::agrees(actual.at(i), expected[i], 1e-5)) << print_graph(result);
  }
  const std::vector<bool> constant = constant_values(result);
  std::vector<std::string_view> names;
  for (ValueId value = 0; value < result.size(); ++value) {
    if (!constant[value] && !result[value].is<op::Input>())
      names.push_back(op_name(result[value].op));
  }
  return join(names, " ");
}

TEST(Simplify, MergesViewsAndRepeatsAndBroadcastsLast) {
  const Graph graph = graph_of(R"(symbol n
    %x = input() label="x" type=float32[n, 4]
    %a = transpose(%x) order=[1, 0]
    %b = transpose(%a) order=[1, 0]
    %one = constant() value=float32[]{1}
    %c = mul(%b, %one)
    %d = broadcast(%c) shape=[2, n, 4]
    %e = exp(%d)
    %f = exp(%d)
    %g = sub(%e, %f)
    return %g)");
  EXPECT_EQ(after(simplify, graph), "exp sub broadcast");
}

TEST(Simplify, KeepsAnAdditionOfZeroThatChangesASign) {
  const Graph graph = graph_of(R"(%x = input() label="x" type=float32[4]
    %zero = constant() value=float32[]{0}
    %y = add(%x, %zero)
    return %y)");
  EXPECT_EQ(after(simplify, graph), "add");
}

constexpr std::string_view conv_block = R"(symbol n
    %x = input() label="x" type=float32[n, 2, 6, 6]
    %zero = constant() value=float32[]{0}
    %padded = pad(%x, %zero) before=[0, 0, 1, 0] after=[0, 0, 1, 2]
    %a = transpose(%padded) order=[0, 2, 3, 1]
    %w = constant() value=float32[2, 2, 3, 3]@0
    %b = conv(%a, %w) stride=[1, 1] dilation=[1, 1] before=[0, 0] after=[0, 0] groups=1
    %c = transpose(%b) order=[0, 3, 1, 2]
    %scale = constant() value=float32[2, 1, 1]{2, -3}
    %d = add(%c, %scale)
    %e = mul(%d, %scale)
    %f = add(%e, %scale)
    %g = pad(%f, %zero) before=[0, 0, 1, 1] after=[0, 0, 1, 1]
    %h = transpose(%g) order=[0, 2, 3, 1]
    %i = conv(%h, %w) stride=[1, 1] dilation=[1, 1] before=[0, 0] after=[0, 0] groups=1
    %j = transpose(%i) order=[0, 3, 1, 2]
    %k = add(%j, %f)
    return %k)";

TEST(SinkTransposes, CancelsAcrossTheReshapesBetweenImagesAndSequences) {
  const Graph graph = graph_of(R"(symbol n
    symbol h
    %x = input() label="x" type=float32[n, h, 2, 4]
    %a = transpose(%x) order=[0, 3, 1, 2]
    %b = reshape(%a) shape=[n, 4, 2 * h]
    %c = exp(%b)
    %d = reshape(%c) shape=[n, 2, 2, h, 2]
    %e = transpose(%d) order=[0, 3, 4, 1, 2]
    return %e)");
  EXPECT_EQ(after(sink_transposes, graph), "reshape exp reshape");
}

TEST(SinkTransposes, KeepsResultsThroughAnyTransposeAndReshape) {
  const std::vector<Shape> shapes = {{24},         {1, 24, 1},  {6, 4},  {4, 6},
                                     {2, 12},      {3, 1, 8},   {12, 2}, {1, 8, 3, 1},
                                     {2, 2, 2, 3}, {2, 3, 2, 2}};
  Axes order = {0, 1, 2, 3};
  do {
    for (const Shape& shape : shapes) {
      Graph graph;
      const Value x = transpose(input(graph, "x", {f32, {2, 1, 3, 4}}), order);
      graph.add_output((-reshape(x, shape)).id);
      EXPECT_NE(after(sink_transposes, graph).find("neg"), std::string::npos);
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST(HoistOverConcat, GivesEachProductItsPartOfAScaleAndAnActivation) {
  const auto hoisted = [](std::string_view second, std::string_view results) {
    return after(hoist_over_concat, graph_of(cat(R"(%x = input() label="x" type=float32[3, 9]
      %v = constant() value=float32[9, 2]@0
      %w = constant() value=float32[9, 9]@1
      %a = matmul(%x, %v)
      %b = )",
                                                 second, R"(
      %joined = concat(%a, %b) axis=1
      %scale = constant() value=float32[11]@2
      %scaled = mul(%joined, %scale)
      %y = silu(%scaled)
      return )",
                                                 results),
                                             {{9, 2}, {9, 9}, {11}}));
  };
  EXPECT_EQ(hoisted("matmul(%x, %w)", "%y"), "matmul matmul mul mul silu silu concat");
  EXPECT_EQ(hoisted("matmul(%x, %w)", "%y, %joined"), "matmul matmul concat mul silu");
  EXPECT_EQ(hoisted("neg(%x)", "%y"), "matmul neg concat mul silu");
}

TEST(FoldScales, GatesWeightsThatAreSmallerThanTheImage) {
  for (const int side : {2, 6}) {
    const Graph graph = graph_of(cat(R"(symbol n
      %x = input() label="x" type=float32[n, )",
                                     side, R"(, 4, 7]
      %logits = input() label="logits" type=float32[n, 1, 1, 7]
      %gate = sigmoid(%logits)
      %w = constant() value=float32[3, 7, 1, 1]@0
      %a = mul(%gate, %x)
      %b = conv(%a, %w) stride=[1, 1] dilation=[1, 1] before=[0, 0] after=[0, 0] groups=1
      return %b)"),
                                 {{3, 7, 1, 1}});
    EXPECT_EQ(after(fold_scales, graph).find("matmul") != std::string::npos, side == 6);
  }
}

TEST(Optimise, KeepsConvolutionsChannelsLastWithOneBias) {
  EXPECT_EQ(after(optimise, graph_of(conv_block, {{2, 2, 3, 3}})),
            "transpose conv add conv add transpose");
}

TEST(FoldScales, LeavesAProductThatIsReadTwiceOrScaledByInfinity) {
  const Graph graph = graph_of(R"(%x = input() label="x" type=float32[3, 9]
    %w = constant() value=float32[9, 2]@0
    %a = matmul(%x, %w)
    %scale = constant() value=float32[2]{2, 3}
    %b = mul(%a, %scale)
    %c = matmul(%x, %w)
    %huge = constant() value=float32[2]{2, inf}
    %d = mul(%c, %huge)
    return %a, %b, %d)",
                               {{9, 2}});
  EXPECT_EQ(after(fold_scales, graph), "matmul mul matmul mul");
}

TEST(SinkReshapes, BringsAnActivationUpToItsProduct) {
  const Graph graph = graph_of(R"(symbol n
    %x = input() label="x" type=float32[2 * n, 5]
    %r = input() label="r" type=float32[2, n, 4]
    %w = constant() value=float32[5, 4]@0
    %a = matmul(%x, %w)
    %b = reshape(%a) shape=[2, n, 4]
    %c = tanh(%b)
    %d = add(%r, %c)
    return %d)",
                               {{5, 4}});
  EXPECT_EQ(after(sink_reshapes, graph), "matmul tanh reshape add reshape");
}

TEST(MergeProducts, JoinsThoseWithNoEpilogue) {
  const Graph graph = graph_of(R"(symbol n
    %x = input() label="x" type=float32[n, 9]
    %w0 = constant() value=float32[9, 2]@0
    %q = matmul(%x, %w0)
    %w1 = constant() value=float32[9, 3]@1
    %k = matmul(%x, %w1)
    %bias = constant() value=float32[3]{1, 2, 3}
    %kb = add(%k, %bias)
    %v = matmul(%x, %w1)
    %activated = tanh(%v)
    return %q, %kb, %activated)",
                               {{9, 2}, {9, 3}});
  EXPECT_EQ(after(merge_products, graph), "matmul add slice slice matmul tanh");
}

TEST(RecogniseNorms, FindsAWeightedRmsNormButNotALookalike) {
  const auto with_count = [](const char* count) {
    return graph_of(cat(R"(%x = input() label="x" type=float32[3, 4]
      %square = mul(%x, %x)
      %sum = reduce(%square) kind=sum axes=[1]
      %count = constant() value=float32[]{)",
                        count, R"(}
      %mean = div(%sum, %count)
      %epsilon = constant() value=float32[]{0.25}
      %shifted = add(%mean, %epsilon)
      %root = sqrt(%shifted)
      %unit = div(%x, %root)
      %weight = constant() value=float32[4]{1, 2, 3, 4}
      %y = mul(%weight, %unit)
      return %y)"));
  };
  EXPECT_EQ(after(recognise_norms, with_count("4")), "norm");
  EXPECT_EQ(after(recognise_norms, with_count("3")), "mul reduce div add sqrt div mul");
}

TEST(ShareHeads, DropsTheRepetitionOfKeysAndValues) {
  const Graph graph = graph_of(R"(symbol n
    %q = input() label="q" type=float32[1, n, 6, 4]
    %kv = input() label="kv" type=float32[1, 2, 1, n, 4]
    %a = broadcast(%kv) shape=[1, 2, 3, n, 4]
    %b = reshape(%a) shape=[1, 6, n, 4]
    %c = transpose(%b) order=[0, 2, 1, 3]
    %y = attention(%q, %c, %c) scale=0.5 causal=true
    return %y)");
  EXPECT_EQ(after(optimise, graph), "reshape transpose attention");
}

// The result shapes of the products and attentions that are left.
std::string products_after_hoisting(const Graph& graph) {
  after(hoist_slices, graph);
  const Graph result = hoist_slices(graph);
  std::string shapes;
  for (ValueId value = 0; value < result.size(); ++value) {
    const Node& node = result[value];
    if (node.is<op::Matmul>() || node.is<op::Attention>()) shapes += cat(node.type.shape);
  }
  return shapes;
}

Graph layer_with(std::string_view causal, std::string_view ending) {
  return graph_of(cat(R"(symbol b from 1 to 9
    symbol n from 2 to 9
    %x = input() label="x" type=float32[b, n, 4]
    %mask = input() label="mask" type=float32[b, 1, n, n]
    %w = constant() value=float32[4, 4]@0
    %row = constant() value=float32[4]@1
    %flat = reshape(%x) shape=[b * n, 4]
    %a = matmul(%flat, %w)
    %heads = reshape(%a) shape=[b, n, 2, 2]
    %first = transpose(%heads) order=[0, 2, 1, 3]
    %low = slice(%first) axis=3 start=0 length=1 step=1
    %high = slice(%first) axis=3 start=1 length=1 step=1
    %turned = concat(%high, %low) axis=3
    %q = transpose(%turned) order=[0, 2, 1, 3]
    %k = reshape(%x) shape=[b, n, 2, 2]
    %seen = attention(%q, %k, %k, %mask) scale=0.5 causal=)",
                      causal, R"(
    %rows = reshape(%seen) shape=[b * n, 4]
    %c = matmul(%rows, %w)
    %d = add(%c, %flat)
    %e = reshape(%d) shape=[b, n, 4]
    %f = softmax(%e) axis=2
    %y = norm(%f, %row, %row) epsilon=0.001 centre=true
    %last = slice(%y) axis=1 start=(n - 1) length=1 step=1
    )",
                      ending),
                  {{4, 4}, {4}});
}

TEST(HoistSlices, ComputesOnlyTheKeptRowsOfALayer) {
  EXPECT_EQ(products_after_hoisting(layer_with("false", "return %last")),
            "[s0, 4][s0, 1, 2, 2][s0, 4]");
}

TEST(HoistSlices, StopsWhereRowsMeetOrOthersAreRead) {
  const std::string whole = products_after_hoisting(layer_with("false", "return %y"));
  const std::string attends = whole.substr(0, whole.rfind('['));
  EXPECT_EQ(products_after_hoisting(layer_with("true", "return %last")), attends + "[s0, 4]");
  EXPECT_EQ(products_after_hoisting(layer_with("false", "return %last, %seen")),
            attends + "[s0, 4]");
  for (const char* ending : {"%z = slice(%y) axis=1 start=0 length=1 step=1\nreturn %last, %z",
                             "%z = slice(%y) axis=2 start=0 length=1 step=1\nreturn %z",
                             "%s = softmax(%y) axis=1\n"
                             "%z = slice(%s) axis=1 start=0 length=1 step=1\nreturn %z"}) {
    EXPECT_EQ(products_after_hoisting(layer_with("false", ending)), whole) << ending;
  }
}

TEST(HoistSlices, KeepsNothingOfASingleRow) {
  const Graph graph = graph_of(R"(%x = input() label="x" type=float32[1, 4]
    %a = exp(%x)
    %none = slice(%a) axis=0 start=1 length=0 step=1
    return %none)");
  EXPECT_EQ(after(hoist_slices, graph), "exp slice");
}

TEST(HoistSlices, StaysWithinTheHighestRank) {
  const Graph graph = graph_of(R"(
    %x = input() label="x" type=float32[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 6, 4]
    %a = reshape(%x) shape=[2, 3, 4]
    %b = slice(%a) axis=1 start=1 length=1 step=1
    return %b)");
  EXPECT_EQ(after(hoist_slices, graph), "reshape slice");
}

TEST(WidenHalves, RoundsAfterEachOperator) {
  const Graph graph = graph_of(R"(%x = input() label="x" type=bfloat16[50]
    %a = exp(%x)
    %b = neg(%a)
    return %b)");
  EXPECT_EQ(after(widen_halves, graph), "convert exp convert convert neg convert");
}

TEST(Fusion, GivesAnEpilogueToTheLatestProductAndRecomputesNothing) {
  const Graph graph = graph_of(R"(%0 = input() label="x" type=float32[4, 4]
    %1 = matmul(%0, %0)
    %2 = tanh(%1)
    %3 = matmul(%2, %0)
    %4 = matmul(%0, %2)
    %5 = exp(%4)
    %6 = mul(%4, %5)
    %7 = add(%6, %3)
    return %7)");
  std::vector<bool> computed(graph.size(), true);
  computed[0] = false;
  const auto all = [](ValueId) { return true; };
  std::vector<std::vector<ValueId>> groups;
  for (const Group& group : form_groups(graph, computed, {all, all})) groups.push_back(group.nodes);
  EXPECT_EQ(groups, (std::vector<std::vector<ValueId>>{{1, 2}, {3}, {4, 5, 6, 7}}));
}

}  // namespace
}  // namespace fusee::detail
