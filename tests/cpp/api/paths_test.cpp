#include "fusee/paths.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "fusee/operators.h"
#include "fusee/values.h"

namespace fusee {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Model nested_model() {
  Graph graph;
  const auto speed = graph.input("obs.speed", f32, {1});
  const auto angle = graph.input("obs.arm.angle", f32, {1});
  graph.output("action.turn", speed - angle);
  graph.output("actions", speed * 2);
  return compile(graph);
}

Tensor one(float value) { return make_tensor<float>({1}, {value}); }

TEST(Paths, ReachInputsAndOutputsInAnyOrder) {
  const Model model = nested_model();
  const TensorTree out = run_by_path(model, {{"obs.arm.angle", one(1)}, {"obs.speed", one(5)}});
  EXPECT_THAT(to_vector<float>(out.at("actions")), ElementsAre(10));
  const TensorTree action = subtree(out, "action");
  ASSERT_EQ(action.size(), 1);
  EXPECT_THAT(to_vector<float>(action.at("turn")), ElementsAre(4));
  EXPECT_EQ(position_of(model.inputs(), "obs.arm.angle"), 1);
}

TEST(Paths, NameWhatIsMissingOrUnknown) {
  const Model model = nested_model();
  TensorTree inputs{{"obs.speed", one(5)}};
  const auto run = [&] { run_by_path(model, inputs); };
  EXPECT_THAT(run, ThrowsMessage<InputError>(HasSubstr("\"obs.arm.angle\" is missing")));
  inputs["obs.arm.angle"] = inputs["obs.leg"] = one(1);
  EXPECT_THAT(run, ThrowsMessage<InputError>(HasSubstr("no \"obs.leg\"")));
  EXPECT_THROW(subtree(inputs, "obs.speed"), InputError);
}

}  // namespace
}  // namespace fusee
