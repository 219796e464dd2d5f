#include <limits>

#include "backends/cpu/strided_graph.h"
#include "support/random_graph.h"

namespace fusee::detail::testing {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

void sprinkle(StridedGraph& g, float value) {
  const Tensor& x = g.inputs[0];
  x.data<float>()[g.between(0, static_cast<int>(x.numel()) - 1)] = value;
}

TEST(CpuReduce, FoldsAnyAxes) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    StridedGraph g(seed);
    const DType dtype = g.pick({f32, f32, f32, f64, i32, i64, u8, boolean});
    const Value x = g.strided(dtype, g.shape(g.between(1, 4)));
    if (dtype == f32 && seed % 3 == 0) sprinkle(g, g.pick({kNan, kInfinity, -kInfinity}));
    const int one = g.between(0, x.rank() - 1);
    Axes axes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axis == one || g.between(0, 1) == 0) axes.push_back(axis);
    }
    g.output(reduce(x, g.pick({Reduction::max, Reduction::min}), axes));
    if (dtype == boolean) {
      ASSERT_TRUE(matches_reference(g.graph, g.inputs)) << "seed " << seed;
      continue;
    }
    g.output(reduce(x, g.pick({Reduction::argmax, Reduction::argmin}), {one}));
    if (is_integer(dtype)) g.output(reduce(x, Reduction::product, axes));
    if (dtype != u8)
      g.output(emit(op::Scan{g.pick({Reduction::sum, Reduction::max, Reduction::min}), one}, {x}));
    ASSERT_TRUE(g.check(reduce(apply(Fn::abs, x), Reduction::sum, axes))) << "seed " << seed;
  }
}

TEST(CpuReduce, EmptyAxesGiveTheIdentity) {
  StridedGraph g;
  const Value x = g.dense(f32, {3, 0, 2});
  g.output(reduce(x, Reduction::product, {1}));
  EXPECT_TRUE(g.check(reduce(x, Reduction::sum, {1, 2}), 0));
}

TEST(CpuReduce, LongSumsStayAccurateAndIgnoreTheThreadCount) {
  for (const Dims& shape : {Dims{1 << 20, 1}, Dims{1 << 16, 9}}) {
    StridedGraph g;
    EXPECT_TRUE(g.check(reduce(g.dense(f32, shape) + 100, Reduction::sum, {0}), 5e-7));
    const auto sum_on = [&](int threads) {
      return run_on_cpu(g.graph, g.inputs, cpu::best_isa(), threads)[0];
    };
    EXPECT_TRUE(agrees(sum_on(1), sum_on(3), 0));
  }
}

TEST(CpuSoftmax, MatchesOnAnyAxis) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    StridedGraph g(seed);
    const Value x = g.strided(f32, g.shape(g.between(1, 3)));
    if (seed % 2 == 0) sprinkle(g, g.pick({kNan, kInfinity, -kInfinity, 200.0F, -3e38F}));
    ASSERT_TRUE(g.check(emit(op::Softmax{g.between(0, x.rank() - 1)}, {x}))) << "seed " << seed;
  }
}

TEST(CpuNorm, MatchesWithAndWithoutCentring) {
  for (unsigned seed = 0; seed < 80; ++seed) {
    StridedGraph g(seed);
    const Dims shape = g.shape(g.between(1, 3));
    const Value x = g.strided(f32, shape);
    if (seed % 5 == 0) sprinkle(g, kNan);
    const Value weight = g.strided(f32, {shape.back()});
    const Value bias = broadcast(g.broadcasting(f32, {shape.back()}), weight.shape());
    ASSERT_TRUE(g.check(emit(op::Norm{1e-3, seed % 2 == 0}, {x, weight, bias}))) << "seed " << seed;
  }
}

TEST(CpuNorm, SurvivesAMeanFarFromZero) {
  StridedGraph g;
  const Value x = g.dense(f32, {3, 5000}) + 100;
  EXPECT_TRUE(g.check(emit(op::Norm{1e-5, true}, {x, g.dense(f32, {5000}), g.dense(f32, {5000})})));
}

TEST(CpuReduce, SumsFloatsInDoubleOnAnyAxes) {
  for (const Dims& shape : {Dims{3, 5, 7}, Dims{2, 130, 520}, Dims{2, 1, 4100}, Dims{2, 0, 3}}) {
    for (const Axes& axes : {Axes{0}, Axes{1}, Axes{2}, Axes{0, 1}, Axes{0, 2}, Axes{0, 1, 2}}) {
      for (const bool is_fused : {false, true}) {
        RandomGraph g;
        const Value given = swap_axes(g.input({shape[1], shape[0], shape[2]}), 0, 1);
        const Value x = convert(is_fused ? given + 1 : given, f64);
        const Value deviation = x - reduce(x, Reduction::sum, axes) / 7;
        EXPECT_TRUE(g.check(reduce(deviation * deviation, Reduction::sum, axes)));
      }
    }
  }
}

}  // namespace
}  // namespace fusee::detail::testing
