#include "support/random_graph.h"

namespace fusee::detail::cpu {
namespace {

TEST(DoubleMatmul, MatchesTheReferenceAtEveryEdgeAndStride) {
  std::mt19937 random(1);
  const int64_t sizes[] = {0, 1, 3, 4, 17, 130, 530};
  for (int round = 0; round < 40; ++round) {
    const auto size = [&](unsigned choices) { return sizes[random() % choices]; };
    const int64_t rows = size(6), depth = size(7), columns = size(6);
    Graph graph;
    std::vector<Tensor> inputs;
    const auto operand = [&](int64_t down, int64_t across) {
      const bool turned = random() % 2 == 0;
      const int64_t batch = random() % 2 == 0 ? 1 : 2;
      const Dims shape = turned ? Dims{batch, across, down} : Dims{batch, down, across};
      inputs.push_back(testing::fenced(testing::random_tensor(f64, shape, random)));
      const Value x = input(graph, cat('x', inputs.size()), {f64, to_shape(shape)});
      return turned ? swap_axes(x, 1, 2) : x;
    };
    const Value a = operand(rows, depth), b = operand(depth, columns);
    graph.add_output(matmul(a, b).id);
    const Value weights = constant(graph, testing::random_tensor(f64, {columns, depth}, random));
    const Value bias = constant(graph, testing::random_tensor(f64, {columns}, random));
    graph.add_output(apply(Fn::max, matmul(a, swap_axes(weights, 0, 1)) + bias, 0).id);
    ASSERT_TRUE(testing::matches_reference(graph, inputs, 1e-14));
  }
}

}  // namespace
}  // namespace fusee::detail::cpu
