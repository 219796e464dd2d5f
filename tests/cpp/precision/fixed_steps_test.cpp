#include "precision/fixed_steps.h"

#include <cmath>
#include <cstdlib>

#include "backends/cpu/machine/extensions.h"
#include "support/random_graph.h"
#include "support/setting.h"

namespace fusee::detail::testing {
namespace {

// As if each channel had ranged from `low` to `high`, and half of it were shared with the others.
Statistics seen(int64_t channels, float low, float high) {
  Statistics result{.pixels = 1 << 20,
                    .lowest = std::vector(channels, low),
                    .highest = std::vector(channels, high),
                    .products = std::vector(channels * channels, 1.0F)};
  for (int64_t c = 0; c < channels; ++c) result.products[c * channels + c] = 2;
  return result;
}

Value convolve(Value x, const FixedConv& fixed, const op::Sliding& sliding) {
  return emit(op::Conv{sliding},
              {round_to_steps(x, fixed), decode(*x.graph, fixed.filters, std::identity())});
}

int64_t count_fixed(const RandomGraph& g) {
  return std::ranges::count_if(cpu_kernels(g.graph, g.inputs, cpu::best_isa()),
                               [](auto& kernel) { return kernel.starts_with("conv int8 fixed"); });
}

TEST(FixedSteps, ConvolutionsTakeAnyWindowRangeAndEpilogue) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    RandomGraph g(seed);
    const int64_t channels = g.between(32, 70);
    Dims image = {g.between(1, 2)}, shape = {0, channels};
    op::Sliding sliding;
    for (unsigned axis = 0; axis <= seed % 3; ++axis) {
      const int64_t taps = g.between(1, seed % 3 == 2 ? 2 : 3), dilation = g.between(1, 2);
      shape.push_back(taps), image.push_back((taps - 1) * dilation + g.between(1, 3));
      sliding.stride.push_back(g.between(1, 3)), sliding.dilation.push_back(dilation);
      sliding.before.emplace_back(g.between(0, 2)), sliding.after.emplace_back(g.between(0, 2));
    }
    image.push_back(channels);
    shape[0] = 1;
    shape[0] = 8200 / shape.product() + g.between(1, 9);
    const Statistics range = seen(channels, seed % 4 == 0 ? 0 : -1, seed % 4 == 1 ? 0 : 2);
    Value x = g.input(image);
    if (seed % 5 == 0) x = apply(Fn::abs, x) - 1;  // Then the rounding is no longer the step's own.
    const Value y = convolve(x, fix_steps(g.values(shape), range, 2).value(), sliding);
    const Value sum = y * g.weight({shape[0]}) + g.weight({shape[0]});
    EXPECT_TRUE(g.check(apply(Fn::abs, sum + g.input(evaluate(y.shape(), {}))))) << seed;
    EXPECT_EQ(count_fixed(g), 1) << seed;
    EXPECT_TRUE(g.ignores_threads()) << seed;
  }
}

const op::Sliding kPointwise{{1}, {1}, {0}, {0}};

// The filters have each pattern of signs, and so have the pixels, from faint to saturated. Equal
// magnitudes make the bound on a sum tight.
TEST(FixedSteps, NarrowSumsNeverOverflow) {
  for (const auto& [vnni, amx, low] :
       {std::tuple("0", "0", 0.0F), {"0", "0", -1.0F}, {"1", "0", 0.0F}, {"1", "1", -1.0F}}) {
    const Setting settings[] = {{"FUSEE_VNNI", vnni}, {"FUSEE_AMX", amx}};
    RandomGraph g;
    const Tensor x = Tensor::empty(f32, {1, 168, 64}), filters = g.values({130, 64, 1});
    const auto sign = [](int64_t i) { return (i / 64 >> i % 4 & 1) * 2.0F - 1; };
    for (int64_t i = 0; i < filters.numel(); ++i) filters.data<float>()[i] = sign(i);
    const FixedConv fixed = fix_steps(filters, seen(64, low, 1), 1).value();
    for (int64_t i = 0; i < x.numel(); ++i) {
      const int64_t strip = i / 64 / 6;
      const float level = strip < 24 ? 30.0F + strip : INFINITY;
      x.data<float>()[i] = (i / 64 % 2 == 0 ? 1 : sign(i)) * level / *fixed.factors.data<float>();
    }
    EXPECT_TRUE(g.check(convolve(g.input(x), fixed, kPointwise), 1));
    EXPECT_EQ(count_fixed(g), 1);
  }
}

TEST(FixedSteps, AmxGivesTheSameBitsForAnyNumberOfBlocks) {
  for (const auto& [channels, taps] : {std::pair(32, 1), {32, 3}, {40, 2}, {90, 3}}) {
    RandomGraph g;
    const Tensor x = g.values({2, 37, channels});
    x.data<float>()[20 * channels] = NAN;
    const Tensor filters = g.values({8200 / (channels * taps) + 1, channels, taps});
    const FixedConv fixed = fix_steps(filters, seen(channels, -2, 3), 1).value();
    const Value y = convolve(g.input(x), fixed, {{2}, {1}, {1}, {0}});
    g.graph.add_output(apply(Fn::max, y + g.input(evaluate(y.shape(), {})), 0).id);
    for (const cpu::Isa isa : usable_isas()) {
      if (!cpu::extensions(isa).amx_int8) continue;
      EXPECT_EQ(cpu_kernels(g.graph, g.inputs, isa).back(), "conv int8 fixed amx");
      const Tensor tiled = run_on_cpu(g.graph, g.inputs, isa)[0];
      const Setting off("FUSEE_AMX", "0");
      EXPECT_TRUE(agrees(tiled, run_on_cpu(g.graph, g.inputs, isa)[0], 0)) << channels << taps;
    }
  }
}

TEST(FixedSteps, FiltersThatCouldOverflowAreWidened) {
  for (const int total : {128, 129, -128, -129}) {
    RandomGraph g;
    const FixedConv fixed = fix_steps(g.values({80, 128, 1}), seen(128, 0, 1), 1).value();
    int8_t* pair = fixed.filters.values.data<int8_t>() + fixed.filters.values.numel() - 2;
    pair[0] = static_cast<int8_t>(total / 2), pair[1] = static_cast<int8_t>(total - total / 2);
    EXPECT_TRUE(g.check(convolve(apply(Fn::abs, g.input({1, 3, 128})) + 9, fixed, kPointwise)));
    EXPECT_EQ(count_fixed(g), std::abs(total) == 128 ? 1 : 0);
  }
}

TEST(FixedSteps, NanSpoilsTheWindowsThatHoldIt) {
  RandomGraph g;
  const Tensor x = g.values({1, 9, 40});
  x.data<float>()[39] = x.data<float>()[200] = NAN;
  const FixedConv fixed = fix_steps(g.values({70, 40, 3}), seen(40, -3, 3), 1).value();
  EXPECT_TRUE(g.check(apply(Fn::max, convolve(g.input(x), fixed, {{1}, {1}, {1}, {1}}), 0)));
  const Tensor y = run_on_cpu(g.graph, g.inputs, cpu::best_isa())[0];
  for (int64_t pixel = 0; pixel < 9; ++pixel) {
    EXPECT_EQ(std::isnan(y.data<float>()[70 * pixel]), pixel < 2 || (pixel >= 4 && pixel <= 6));
  }
}

TEST(FixedSteps, NeedAnActivationAndFiniteWeights) {
  RandomGraph g;
  const Tensor filters = g.values({80, 128, 1});
  EXPECT_FALSE(fix_steps(filters, seen(128, 0, 0), 1));
  EXPECT_FALSE(fix_steps(filters, {}, 1));
  filters.data<float>()[7] = INFINITY;
  EXPECT_FALSE(fix_steps(filters, seen(128, 0, 1), 1));
}

}  // namespace
}  // namespace fusee::detail::testing
