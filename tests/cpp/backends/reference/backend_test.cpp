#include "backends/reference/backend.h"

#include "eval/evaluated.h"

namespace fusee::detail::reference {
namespace {

TEST(ReferenceBackend, GivesOutputsOfTheirOwnAndReportsEachStep) {
  Graph graph;
  const ValueId x = graph.add(op::Input{"x", {f32, {graph.add_symbol({}), 2}}});
  const ValueId weight = graph.add(op::Constant{eval::array(f32, {2, 1}, {1, 10})});
  graph.add_output(graph.add(op::Matmul{}, {x, weight}));
  graph.add_output(x);
  SharedConstants shared;
  const auto executable = make_backend()->compile(graph, 1, shared);

  const Tensor input = eval::array(f32, {3, 2}, {1, 2, 3, 4, 5, 6});
  const int64_t symbols[] = {3};
  std::vector<Tensor> outputs;
  PlanReport profile;
  executable->run({&input, 1}, symbols, outputs, &profile);

  EXPECT_EQ(eval::shown(outputs.at(0)), "21 43 65");
  EXPECT_NE(outputs.at(1).data(), input.data());
  EXPECT_EQ(profile.weight_bytes, 8);
  ASSERT_EQ(profile.steps.size(), 1U);
  const StepReport& step = profile.steps[0];
  EXPECT_EQ(cat(step.operators, ' ', step.kernel, ' ', step.result),
            "matmul reference float32[3, 1]");
  EXPECT_EQ(step.flops, 12);
  EXPECT_GT(step.seconds, 0);
}

}  // namespace
}  // namespace fusee::detail::reference
