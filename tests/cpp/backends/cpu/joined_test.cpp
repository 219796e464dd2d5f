// Steps that take the place of several.

#include "support/random_graph.h"
#include "support/setting.h"

namespace fusee::detail::testing {
namespace {

Value conv2d(Value x, Value filters, const op::Sliding& sliding, int64_t groups = 1) {
  return emit(op::Conv{sliding, groups}, {x, filters});
}

op::Sliding square(int64_t stride, int64_t padding) {
  return {{stride, stride}, {1, 1}, {padding, padding}, {padding, padding}};
}

Value relu6(Value x) { return apply(Fn::min, apply(Fn::max, x, 0), 6); }

std::string kernels_of(const RandomGraph& g) {
  return join(cpu_kernels(g.graph, g.inputs, cpu::best_isa()), "; ");
}

Value inverted_residual(RandomGraph& g, const Dims& image, int64_t channels) {
  const Value x = g.input(image);
  Value y =
      relu6(conv2d(x, g.weight({channels, image[3], 1, 1}), square(1, 0)) + g.weight({channels}));
  y = apply(Fn::silu, conv2d(y, g.weight({channels, 1, 3, 3}), square(1, 1), channels));
  return conv2d(y, g.weight({image[3], channels, 1, 1}), square(1, 0)) + g.weight({image[3]}) + x;
}

TEST(Separable, TakesALargeImageAFewLinesAtATime) {
  RandomGraph g;
  EXPECT_TRUE(g.check(inverted_residual(g, {2, 23, 50, 3}, 70)));
  EXPECT_EQ(kernels_of(g), "gemm, depthwise 3x3, gemm");
  EXPECT_TRUE(g.ignores_threads());
}

TEST(Separable, SplitsTheChannelsOfASmallImage) {
  RandomGraph g;
  EXPECT_TRUE(g.check(inverted_residual(g, {1, 3, 4, 150}, 515)));
  EXPECT_EQ(kernels_of(g), "gemm, depthwise 3x3; gemm");
  EXPECT_TRUE(g.ignores_threads());
}

// On several threads, a pass has fewer rows than a product in pairs needs.
TEST(Separable, GivesTheSameBitsHoweverFewRowsAPassHas) {
  const Setting on_any_processor("FUSEE_PAIRED", "1");
  for (const int64_t depth : {8, 256}) {
    RandomGraph g;
    Value y = conv2d(g.input({1, 8, 12, depth}), g.weight({256, depth, 1, 1}), square(1, 0));
    y = conv2d(y, g.weight({256, 1, 3, 3}), square(1, 1), 256);
    EXPECT_TRUE(g.check(conv2d(y, g.weight({256, 256, 1, 1}), square(1, 0))));
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(Separable, TakesAnyWindowAndEpilogue) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    RandomGraph g(seed);
    // Wide images take several passes, and go round the ring.
    const int64_t stem = seed % 3 == 1 ? 3 : 1;
    const int64_t channels = seed % 6 == 0 ? 130 : g.between(2, 20) + (stem > 1 ? 30 : 0);
    const Dims image{g.between(1, 3), g.between(1, 9), seed % 6 == 0 ? 60 : g.between(1, 12), 2};
    Value y = conv2d(g.input(image), g.weight({channels, 2, stem, stem}), square(1, stem / 2));
    y = apply(Fn::tanh, y + g.input(evaluate(y.shape(), {}))) * g.input({image[2], 1});
    op::Sliding sliding;
    Dims filters{channels, 1};
    for (const int axis : {1, 2}) {
      filters.push_back(g.between(1, 5));
      sliding.stride.push_back(g.between(1, 3));
      sliding.dilation.push_back(g.between(1, 2));
      const int64_t before = g.between(0, 4);
      const int64_t span = (filters.back() - 1) * sliding.dilation.back() + 1;
      sliding.before.emplace_back(before);
      sliding.after.emplace_back(std::max(g.between(0, 4), span - before - image[axis]));
    }
    y = conv2d(y, g.weight(filters), sliding, channels) + g.weight({channels});
    y = (y + g.input(evaluate(y.shape(), {}))) * g.input({y.shape()[1].evaluate({}), 1, 1});
    if (seed % 4 != 0) y = -conv2d(y, g.weight({5, channels, 1, 1}), square(1, 0));
    EXPECT_TRUE(g.check(y, seed % 3 + 1)) << "seed " << seed;
    EXPECT_NE(kernels_of(g).find("gemm, depthwise"), std::string::npos) << "seed " << seed;
  }
}

TEST(Separable, KeepsNoLinesForPadding) {
  // A ring as high as this window would take a terabyte.
  constexpr int64_t kFar = 1 << 28;
  RandomGraph g;
  const Value wide = conv2d(g.input({2, 5, 16, 4}), g.weight({32, 4, 1, 1}), square(1, 0));
  const op::Sliding sliding{{1, 1}, {kFar, 1}, {kFar, 1}, {kFar, 1}};
  EXPECT_TRUE(g.check(conv2d(wide, g.weight({32, 1, 3, 3}), sliding, 32)));
  EXPECT_EQ(kernels_of(g), "gemm, depthwise 3x3");
}

TEST(Separable, KeepsAValueThatIsReadElsewhere) {
  RandomGraph g;
  const Value wide = conv2d(g.input({1, 6, 6, 4}), g.weight({9, 4, 1, 1}), square(1, 0));
  EXPECT_TRUE(g.check(conv2d(wide, g.weight({9, 1, 3, 3}), square(1, 1), 9) * wide));
  EXPECT_EQ(kernels_of(g), "gemm; depthwise 3x3");
}

Value half_turn(Value x) {
  const int last = x.rank() - 1;
  const Size half = floor_div(x.size(-1), 2);
  const Value parts[] = {-slice(x, last, half, half), slice(x, last, 0, half)};
  return concat(parts, last);
}

TEST(Rotary, IsOneStep) {
  for (const int64_t depth : {2, 10, 64, 74}) {
    for (const int64_t length : {1, 37}) {
      RandomGraph g;
      const Value x = slice(g.input({2, length, 5, depth}), 2, 1, 3);
      const Value cos = g.input({length, 1, depth}), sin = g.weight({length, 1, depth});
      EXPECT_TRUE(
          g.check(length == 1 ? sin * half_turn(x) + cos * x : x * cos + half_turn(x) * sin));
      EXPECT_EQ(kernels_of(g), "rotary");
    }
  }
}

TEST(Rotary, LeavesWhatOnlyLooksLikeIt) {
  for (int kind = 0; kind < 4; ++kind) {
    RandomGraph g;
    const Value x = g.input({3, 8}), cos = g.input({3, kind == 0 ? 1 : 8}), sin = g.input({8});
    const Value straight = kind == 1 ? x / cos : x * cos;
    const Value crossed = half_turn(x) * (kind == 2 ? straight : sin);
    EXPECT_TRUE(g.check(kind == 3 ? straight - crossed : straight + crossed));
    EXPECT_EQ(kernels_of(g).find("rotary"), std::string::npos);
  }
}

}  // namespace
}  // namespace fusee::detail::testing
