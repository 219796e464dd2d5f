#include <gmock/gmock.h>

#include <set>

#include "api/session.h"
#include "fusee/error.h"
#include "ir/text_form.h"
#include "runtime/planning/views.h"
#include "support/random_graph.h"

namespace fusee::detail {
namespace {

using ::testing::Contains;
using testing::RandomGraph;
using ::testing::StartsWith;
using testing::tensor_of;

std::set<int64_t> elements_of(const View& view) {
  std::set<int64_t> offsets;
  for_each_row<1>(view.shape, {view.strides}, [&](auto first, int64_t length, auto steps) {
    for (int64_t i = 0; i < length; ++i) offsets.insert(view.ref.offset + first[0] + i * steps[0]);
  });
  return offsets;
}

TEST(Views, ContainTheirSlicesAndNothingThatReachesOutside) {
  RandomGraph dice;
  const auto part_of = [&](View view) {
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (dice.between(0, 1) == 0) continue;
      const int64_t start = dice.between(0, view.shape[axis] - 1), step = dice.between(1, 2);
      view = sliced(view, axis, start, dice.between(0, (view.shape[axis] - 1 - start) / step) + 1,
                    step);
      if (dice.between(0, 3) == 0)
        view = sliced(view, axis, view.shape[axis] - 1, view.shape[axis], -1);
    }
    return view;
  };
  const View all{{0}, u8, {4, 5, 6}, {30, 6, 1}};
  for (int round = 0; round < 2000; ++round) {
    const View whole = part_of(all), other = part_of(all);
    ASSERT_TRUE(contains(whole, part_of(whole)));
    if (contains(whole, other)) {
      ASSERT_TRUE(std::ranges::includes(elements_of(whole), elements_of(other)));
    }
  }
}

TEST(Tiles, CoverABroadcastWithRaggedEdgesOnAnyThreads) {
  for (const Axes& axes : {Axes{2}, Axes{0}, Axes{0, 1, 2}}) {
    RandomGraph g;
    const Value differences = apply(Fn::abs, g.input({131, 1, 67}) - g.input({127, 67}));
    EXPECT_TRUE(g.check(reduce(differences, Reduction::sum, axes)));
    EXPECT_THAT(testing::cpu_kernels(g.graph, g.inputs, cpu::best_isa()),
                Contains(StartsWith("tiled")));
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(UndoLog, PutsBackMoreWritesThanTheTensorHasElements) {
  const Tensor x = tensor_of(f32, {100}, std::vector<double>(100, 1));
  UndoLog log;
  log.protect(x);
  for (int64_t round = 0; round < 1000; ++round) {
    float* element = x.data<float>() + round % 99;
    log.save({f32, {2}, {1}, element});
    element[0] = element[1] = static_cast<float>(round);
  }
  log.roll_back();
  EXPECT_THAT(std::span(x.data<float>(), 100), ::testing::Each(1));
}

TEST(WritesInPlace, AreUndoneWhenTheResultsAreTurnedDown) {
  Program program;
  program.methods.push_back({.variants = {{parse_graph(R"(
    %x = input() label="x" type=float32[2, 100]
    %new = input() label="new" type=float32[1, 1]
    %row = slice(%x) axis=0 start=1 length=1 step=1
    %changed = update_slice(%row, %new) axis=1 start=3 step=1
    %whole = update_slice(%x, %changed) axis=0 start=1 step=1
    %total = reduce(%whole) kind=sum axes=[0, 1]
    return %total, %whole)"),
                                           {0}}}});
  const auto session = open_session(std::move(program), "cpu", 1);
  const std::vector arguments = {tensor_of(f32, {2, 100}, std::vector<double>(200, 0)),
                                 tensor_of(f32, {1, 1}, {7})};
  const float& element = arguments[0].data<float>()[103];
  const auto turn_down = [&](std::span<const Tensor> results) {
    EXPECT_EQ(element, 7);
    EXPECT_EQ(*results[0].data<float>(), 7);
    throw InputError("No room.");
  };
  EXPECT_THROW(session->run_if(arguments, turn_down), InputError);
  EXPECT_EQ(element, 0);
  session->run(arguments);
  EXPECT_EQ(element, 7);
}

}  // namespace
}  // namespace fusee::detail
