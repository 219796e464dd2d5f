#include <limits>

#include "backends/cpu/steps/steps.h"
#include "backends/cpu/strided_graph.h"
#include "support/random_graph.h"

namespace fusee::detail::testing {
namespace {

struct RandomWindow {
  Dims input;
  Ints extent;
  op::Sliding sliding;

  RandomWindow(StridedGraph& g, int64_t channels) : input{g.between(1, 2)} {
    const int rank = g.pick({1, 2, 2, 2, 3});
    for (int axis = 0; axis < rank; ++axis) {
      const bool last = axis == rank - 1;
      extent.push_back(last ? g.pick({1, 2, 3, 3, 5, 7, 9}) : g.between(1, 3));
      sliding.stride.push_back(g.pick({1, 1, 2, 2, 3}));
      sliding.dilation.push_back(g.pick({1, 1, 1, 2}));
      const int before = g.between(0, 4), after = g.between(0, 3);
      sliding.before.push_back(before), sliding.after.push_back(after);
      const int64_t span = sliding.dilation.back() * (extent.back() - 1) + 1;
      input.push_back(std::max<int64_t>(span - before - after, 1) + g.between(0, last ? 45 : 3));
    }
    input.push_back(channels);
  }
};

TEST(CpuPool, MatchesOverAnyWindow) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    StridedGraph g(seed);
    const RandomWindow w(g, g.pick({1, 3, 16, 67}));
    const Value x = g.strided(f32, w.input);
    g.inputs[0].data<float>()[g.inputs[0].numel() / 2] = std::numeric_limits<float>::quiet_NaN();
    g.output(emit(op::Pool{Reduction::sum, w.extent, w.sliding}, {x}));
    ASSERT_TRUE(g.check(emit(op::Pool{Reduction::max, w.extent, w.sliding}, {x})))
        << "seed " << seed;
  }
}

TEST(CpuDepthwise, MatchesOverAnyWindowAndEpilogue) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    StridedGraph g(seed);
    const int64_t channels = g.pick({2, 8, 19, 32, 19, 32, 210});
    const RandomWindow w(g, channels);
    Dims filters = {channels, 1};
    for (int64_t extent : w.extent) filters.push_back(extent);
    const Value weight =
        seed % 3 == 0 ? g.strided(f32, filters) : constant(g.graph, g.values(f32, filters));
    Value y = emit(op::Conv{w.sliding, channels}, {g.strided(f32, w.input), weight});
    ASSERT_TRUE(cpu::is_depthwise(g.graph, y.id));
    const Dims shape = evaluate(y.shape(), {});
    if (g.between(0, 1) == 0) y = y + g.dense(f32, {channels});
    if (g.between(0, 2) == 0) y = y + g.strided(f32, shape);
    if (g.between(0, 1) == 0) y = apply(Fn::min, apply(Fn::max, y, 0), 6);
    if (g.between(0, 2) == 0) y = apply(Fn::silu, y) * g.broadcasting(f32, shape);
    ASSERT_TRUE(g.check(y)) << "seed " << seed;
  }
}

TEST(CpuWindow, FiltersOneChannelAlongRowsOfAnyLength) {
  for (const int64_t width : {7, 20, 150, 9000}) {
    RandomGraph g(width);
    const op::Conv conv{{{2, 1}, {1, 2}, {1, 3}, {0, 2}}};
    const Value y = emit(conv, {g.input({2, 5, width, 1}), g.operand({1, 1, 3, 4}, width != 20)});
    const Value residual = g.input(evaluate(y.shape(), {}));
    EXPECT_TRUE(g.check(apply(Fn::max, y + g.weight({1}) + residual, 0))) << width;
    EXPECT_TRUE(g.ignores_threads());
  }
}

}  // namespace
}  // namespace fusee::detail::testing
