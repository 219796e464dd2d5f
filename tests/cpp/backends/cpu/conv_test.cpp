#include <cmath>

#include "backends/cpu/conv/winograd.h"
#include "support/random_graph.h"

namespace fusee::detail::testing {
namespace {

Value conv2d(Value x, Value filters, int64_t before, int64_t after, int64_t stride = 1) {
  const op::Sliding sliding{{stride, stride}, {1, 1}, {before, before}, {after, after}};
  return emit(op::Conv{sliding}, {x, filters});
}

bool uses(const RandomGraph& g, std::string_view kernel) {
  return std::ranges::any_of(cpu_kernels(g.graph, g.inputs, cpu::best_isa()),
                             [&](const std::string& name) { return name.starts_with(kernel); });
}

TEST(Conv, TakesAnyWindowPaddingAndGroups) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    RandomGraph g(seed);
    const int64_t spatial = seed % 3 + 1;
    op::Conv conv{.groups = g.between(0, 1) == 0 ? 1 : g.between(2, 3)};
    const int64_t channels = g.between(conv.groups == 1 ? 1 : 2, 19 / spatial);
    Dims image{g.between(1, 2)};
    Dims filters{conv.groups * g.between(1, 21 / spatial), channels};
    for (int64_t axis = 0; axis < spatial; ++axis) {
      const int64_t taps = g.between(1, 5 - spatial);
      const int64_t dilation = g.between(1, 2);
      const int64_t before = g.between(0, 4 - spatial);
      conv.sliding.stride.push_back(g.between(1, 3));
      conv.sliding.dilation.push_back(dilation);
      conv.sliding.before.emplace_back(before);
      conv.sliding.after.emplace_back(g.between(0, 2));
      filters.push_back(taps);
      image.push_back(std::max<int64_t>(dilation * (taps - 1) - before, 0) +
                      g.between(1, 12 / spatial));
    }
    image.push_back(conv.groups * channels);
    const Value y = emit(conv, {g.input(image), g.operand(filters, seed % 4 != 0)});
    const Value sum = y + g.weight({filters[0]}) + g.input(evaluate(y.shape(), {}));
    EXPECT_TRUE(g.check(apply(Fn::silu, sum))) << "seed " << seed;
  }
}

TEST(Conv, ReadsLongLinesInPlaceForThinGroups) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    RandomGraph g(seed);
    const int64_t groups = seed % 3 + 1, stride = seed % 2 + 1, channels = g.between(2, 9);
    const int64_t filters = groups * g.between(1, groups == 1 ? 15 : 32);
    const op::Sliding sliding{{1, stride}, {1, g.between(1, 2)}, {1, seed % 4 / 2}, {0, 2}};
    const Value x = g.input({2, 4, g.between(50, 90), groups * channels});
    const Value y = emit(op::Conv{sliding, groups}, {x, g.weight({filters, channels, 3, 3})});
    EXPECT_TRUE(g.check(apply(Fn::silu, y + g.weight({filters})))) << "seed " << seed;
    EXPECT_TRUE(uses(g, "indirect conv"));
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(Conv, FillsVectorsWithAnyNumberOfFilters) {
  for (int64_t filters = 1; filters <= 64; filters += filters < 34 ? 1 : 6) {
    RandomGraph g(filters);
    const int64_t channels = g.between(2, 6);
    const Value y = conv2d(g.input({1, 5, g.between(3, 25), channels}),
                           g.weight({filters, channels, 3, 3}), 1, 1);
    const Value sum = y + g.weight({filters}) + g.input(evaluate(y.shape(), {}));
    EXPECT_TRUE(g.check(apply(Fn::max, sum, 0))) << filters << " filters";
    EXPECT_TRUE(uses(g, "indirect conv"));
  }
}

TEST(Conv, TakesManyNarrowGroups) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    RandomGraph g(seed);
    const int64_t groups = g.between(5, 21), channels = seed % 6 + 2,
                  filters = groups * g.between(1, 9);
    const op::Conv conv{{{seed % 2 + 1, seed % 2 + 1}, {1, 1}, {1, 1}, {1, 1}}, groups};
    const Value y =
        emit(conv, {g.input({1, 9, 13, groups * channels}), g.weight({filters, channels, 3, 3})});
    EXPECT_TRUE(
        g.check(apply(Fn::silu, y + g.weight({filters}) + g.input(evaluate(y.shape(), {})))));
    EXPECT_TRUE(uses(g, "indirect conv"));
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(Conv, LeavesOutTapsThatLieInThePadding) {
  for (const int64_t dilation : {3, 6, 11}) {
    RandomGraph g;
    // Some windows hold nothing but padding.
    const op::Sliding sliding{
        {1, 1}, {dilation, dilation}, {2 * dilation + 2, dilation}, {dilation, dilation}};
    const Value y = emit(op::Conv{sliding}, {g.input({2, 7, 8, 5}), g.weight({70, 5, 3, 3})});
    EXPECT_TRUE(g.check(apply(Fn::silu, y + g.weight({70})))) << "dilation " << dilation;
    EXPECT_TRUE(uses(g, "indirect conv"));
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(Conv, ReadsAChannelsFirstImage) {
  for (const Dims& window : {Dims{7, 2, 3}, Dims{4, 4, 0}, Dims{1, 1, 0}, Dims{1, 2, 0}}) {
    RandomGraph g;
    const Value image = transpose(g.input({2, 3, 17, 20}), {0, 2, 3, 1});
    const Value filters = g.weight({18, 3, window[0], window[0]});
    EXPECT_TRUE(g.check(conv2d(image, filters, window[2], window[2], window[1])));
  }
}

TEST(Conv, ReadsSomeOfAnImagesChannelsWithoutACopy) {
  for (const Dims& image : {Dims{2, 5, 17, 50}, Dims{3, 1, 1, 50}, Dims{1, 9, 1, 50}}) {
    for (const int64_t taps : {1, 3, 9}) {
      RandomGraph g;
      const Value x = slice(g.input(image), 3, 31, 19);
      const op::Sliding sliding{{1, 1}, {1, 1}, {taps / 2, taps / 2}, {taps / 2, taps / 2}};
      const Value y = taps == 1 ? conv2d(x, g.weight({20, 19, 1, 1}), 0, 0)
                                : emit(op::Conv{sliding, 19}, {x, g.weight({19, 1, taps, taps})});
      EXPECT_TRUE(g.check(y)) << taps << " taps";
      EXPECT_FALSE(uses(g, "copy"));
    }
  }
}

TEST(Conv, SplitsALongSumWithinATap) {
  RandomGraph g;
  EXPECT_TRUE(g.check(conv2d(g.input({1, 5, 6, 203}), g.weight({17, 203, 5, 5}), 2, 2, 2)));
  EXPECT_TRUE(g.ignores_threads());
}

TEST(Conv, TakesEmptyOperands) {
  for (const Dims& image : {Dims{0, 4, 4, 2}, Dims{1, 4, 4, 0}, Dims{1, 0, 4, 2}}) {
    RandomGraph g;
    const Value y = conv2d(g.input(image), g.weight({5, image[3], 2, 2}), 1, 1);
    EXPECT_TRUE(g.check(y + g.weight({5})));
  }
}

TEST(Winograd, CoversPartialSquaresAndChannelTails) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    RandomGraph g(seed);
    const int64_t channels = g.between(32, 39);
    const int64_t filters = seed == 0 ? 67 : g.between(32, 47);
    const Value x = g.input({seed % 2 + 1, g.between(12, 16), g.between(12, 16), channels});
    const Value y = conv2d(x, g.weight({filters, channels, 3, 3}), seed % 3, 1);
    const Value sum = y + g.weight({filters}) + g.input(evaluate(y.shape(), {}));
    EXPECT_TRUE(g.check(apply(Fn::max, sum, 0) * g.input({filters}), 3)) << "seed " << seed;
    EXPECT_TRUE(uses(g, "winograd"));
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(Winograd, TakesVolumesAndDilation) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    RandomGraph g(seed);
    const int64_t taps = seed % 3 + 1, before = taps > 1 ? seed % 2 : 0,
                  filters = g.between(32, 40);
    const int64_t down = seed % 4 == 3 ? 2 : 1, across = seed / 2 % 3 + 1;
    const op::Sliding sliding{
        {1, 1, 1}, {1, down, across}, {before, down, across}, {taps / 2, down, seed % 2}};
    const Value x = g.input(
        {seed % 2 + 1, g.between(5, 7), g.between(7, 8) * down, g.between(9, 12) * across, 16});
    const Value y = emit(op::Conv{sliding}, {x, g.weight({filters, 16, taps, 3, 3})});
    const Value sum = y + g.weight({filters}) + g.input(evaluate(y.shape(), {}));
    EXPECT_TRUE(g.check(apply(Fn::max, sum, 0) * g.input({filters}), 3)) << "seed " << seed;
    EXPECT_TRUE(uses(g, "winograd")) << "seed " << seed;
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(Winograd, TakesGroups) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    RandomGraph g(seed);
    const int64_t groups = seed % 2 + 2, channels = g.between(16, 25),
                  filters = groups * g.between(16, 36);
    const Value x = g.input({1, g.between(23, 24), g.between(21, 24), groups * channels});
    const op::Conv conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}, groups};
    const Value y = emit(conv, {x, g.weight({filters, channels, 3, 3})});
    g.inputs[0].data<float>()[g.inputs[0].numel() / 2] = NAN;
    const Value sum = y + g.weight({filters}) + g.input(evaluate(y.shape(), {}));
    EXPECT_TRUE(g.check(apply(Fn::max, sum, 0) * g.input({filters}), 3)) << "seed " << seed;
    EXPECT_TRUE(uses(g, "winograd")) << "seed " << seed;
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(Winograd, TakesAnyNumberOfSquaresWithFewWeights) {
  for (int64_t squares = 1; squares <= 14; ++squares) {
    RandomGraph g(squares);
    const Value x =
        input(g.graph, "x", {f32, {1, 4, g.graph.add_symbol({.range = {.min = 1}}), 16}});
    g.graph.add_output(conv2d(x, g.weight({squares % 2 == 0 ? 32 : 40, 16, 3, 3}), 1, 1).id);
    g.inputs = {g.values({1, 4, 4 * squares, 16})};
    EXPECT_TRUE(matches_reference(g.graph, g.inputs)) << squares << " squares";
    EXPECT_TRUE(uses(g, "winograd 4x4"));
  }
}

TEST(Winograd, TakesSmallSquaresForSmallImages) {
  RandomGraph g;
  EXPECT_TRUE(g.check(conv2d(g.input({1, 6, 10, 64}), g.weight({80, 64, 3, 3}), 1, 1)));
  EXPECT_TRUE(uses(g, "winograd 2x2"));
}

TEST(Winograd, KeepsNaNAndInfinityWithinTheirWindows) {
  for (const Dims& size : {Dims{16, 16, 32}, Dims{6, 10, 64}}) {
    RandomGraph g;
    const int64_t channels = size[2];
    const Tensor image = g.values({1, size[0], size[1], channels});
    image.data<float>()[(size[1] + 1) * channels] = NAN;
    image.data<float>()[(4 * size[1] + 8) * channels + 5] = INFINITY;
    const Value y = conv2d(g.input(image), g.weight({channels, channels, 3, 3}), 1, 1);
    EXPECT_TRUE(g.check(apply(Fn::max, y + g.weight({channels}), 0)));
    EXPECT_TRUE(uses(g, "winograd"));
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(Winograd, ServesEverySizeWithOnePacking) {
  RandomGraph g;
  const Size height = g.graph.add_symbol({.range = {.min = 1}});
  const Value x = input(g.graph, "x", {f32, {1, height, 5, 32}});
  g.graph.add_output(conv2d(x, g.weight({32, 32, 3, 3}), 1, 1).id);
  for (const int64_t size : {1, 2, 9}) {
    g.inputs = {g.values({1, size, 5, 32})};
    EXPECT_TRUE(matches_reference(g.graph, g.inputs));
    EXPECT_TRUE(uses(g, "winograd"));
  }
}

TEST(Winograd, NeedsLittleScratchMemoryHoweverLargeTheImage) {
  const cpu::WindowAxis axis{.input = 2048, .output = 2048, .taps = 3, .padding = 1};
  const cpu::WinogradShape shape{
      .side = 4, .images = 1, .patches = {{{}, axis, axis}, 256, 256}, .filters = 256};
  for (const cpu::Isa isa : usable_isas()) {
    EXPECT_LT(cpu::TiledWinograd(isa, shape, 1).scratch_floats(), 4 << 20);
  }
}

}  // namespace
}  // namespace fusee::detail::testing
