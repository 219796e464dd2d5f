#include "precision/static_scales.h"

#include <cmath>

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

Value calibrated(Value x, const Tensor& filters, const Statistics& range,
                 const op::Sliding& sliding) {
  return convolve({sliding}, x, choose_static_scales(filters, range, 2).value());
}

std::vector<std::string> kernels_of(const RandomGraph& g) {
  return cpu_kernels(g.graph, g.inputs, cpu::best_isa());
}

int64_t count_kernels(const RandomGraph& g, std::string_view start) {
  return std::ranges::count_if(kernels_of(g),
                               [&](auto& kernel) { return kernel.starts_with(start); });
}

TEST(StaticScales, ConvolutionsTakeAnyWindowRangeAndEpilogue) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    RandomGraph g(seed);
    const int64_t channels = g.between(1, 70);
    Dims image = {g.between(1, 2)}, shape = {0, channels};
    op::Sliding sliding;
    for (unsigned axis = 0; axis <= seed % 3; ++axis) {
      const int64_t taps = g.between(1, seed % 3 == 2 ? 2 : 3), dilation = g.between(1, 2);
      shape.push_back(taps), image.push_back((taps - 1) * dilation + g.between(1, 3));
      sliding.stride.push_back(g.between(1, 3)), sliding.dilation.push_back(dilation);
      sliding.before.emplace_back(g.between(0, 2)), sliding.after.emplace_back(g.between(0, 2));
    }
    image.push_back(channels);
    shape[0] = g.between(1, 70);
    const Statistics range = seen(channels, seed % 4 == 0 ? 0 : -1, seed % 4 == 1 ? 0 : 2);
    const Value y = calibrated(g.input(image), g.values(shape), range, sliding);
    const Value sum = y * g.weight({shape[0]}) + g.weight({shape[0]});
    EXPECT_TRUE(g.check(apply(Fn::abs, sum + g.input(evaluate(y.shape(), {}))))) << seed;
    EXPECT_EQ(count_kernels(g, "conv int8 fixed"), 1) << seed;
    EXPECT_TRUE(g.ignores_threads()) << seed;
  }
}

const op::Sliding kPointwise{{1}, {1}, {0}, {0}}, kPadded{{1}, {1}, {1}, {1}};

// Powers of two keep all the floats exact, so no value lands on the other side of a tie.
StaticConv exact_conv(RandomGraph& g, const Dims& shape, int low) {
  StaticConv conv = choose_static_scales(g.values(shape), seen(shape[1], -1, 1), 1).value();
  conv.low = low, conv.high = low + 254;
  for (float& each : std::span(conv.inverse_scales.data<float>(), shape[1])) {
    each = std::ldexp(1.0F, static_cast<int>(g.between(3, 6)));
  }
  std::fill_n(conv.filters.scales.value().data<float>(), shape[0], 0x1p-15F);
  return conv;
}

TEST(StaticScales, ChainsPassBytesThatKeepANan) {
  for (const auto& [vnni, amx] : {std::pair("0", "0"), {"1", "0"}, {"1", "1"}}) {
    const Setting settings[] = {{"FUSEE_VNNI", vnni}, {"FUSEE_AMX", amx}};
    RandomGraph g;
    const Tensor x = g.values({2, 20, 40});
    x.data<float>()[39] = x.data<float>()[25 * 40] = NAN;
    Value y = convolve({kPointwise}, g.input(x), exact_conv(g, {70, 40, 1}, -100));
    y = convolve({kPadded}, apply(Fn::max, y, 0), exact_conv(g, {37, 70, 3}, 0));
    y = convolve({kPadded}, -y, exact_conv(g, {20, 37, 3}, -200));
    EXPECT_TRUE(g.check(y));
    EXPECT_TRUE(g.ignores_threads());
    EXPECT_EQ(count_kernels(g, "conv int8 fixed"), 3);
    EXPECT_EQ(count_kernels(g, "quantise"), 0);
    const Tensor result = run_on_cpu(g.graph, g.inputs, cpu::best_isa())[0];
    for (int64_t pixel = 0; pixel < 40; ++pixel) {
      EXPECT_EQ(std::isnan(result.data<float>()[20 * pixel]),
                pixel < 3 || (pixel >= 23 && pixel <= 27));
    }
  }
}

TEST(StaticScales, ADepthwiseBlockIsOneTask) {
  RandomGraph g;
  const op::Sliding plain{{1, 1}, {1, 1}, {0, 0}, {0, 0}}, padded{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const Tensor x = g.values({1, 30, 9, 24});
  x.data<float>()[1000] = NAN;
  const Tensor taps = Tensor::empty(f32, {80, 1, 3, 3});
  for (float& tap : std::span(taps.data<float>(), taps.numel()))
    tap = static_cast<float>(g.between(-2, 2));
  const Value image = g.input(x);
  Value y = convolve({plain}, image, exact_conv(g, {80, 24, 1, 1}, -127));
  y = emit(op::Conv{padded, 80}, {apply(Fn::max, y, 0), constant(g.graph, taps)});
  y = convolve({plain}, apply(Fn::max, y, 0), exact_conv(g, {24, 80, 1, 1}, 0));
  EXPECT_TRUE(g.check(y + image));
  EXPECT_EQ(kernels_of(g).size(), 1);
  EXPECT_TRUE(g.ignores_threads());
}

TEST(StaticScales, PaddingBeforeTheQuantiseCostsNoCopy) {
  RandomGraph g;
  const Value x = g.input({1, 9, 20});
  const Value padded = emit(op::Pad{{0, 2, 0}, {0, 1, 0}}, {x, scalar_like(x, 0)});
  EXPECT_TRUE(g.check(calibrated(padded, g.values({20, 20, 3}), seen(20, -2, 3), kPointwise)));
  EXPECT_EQ(count_kernels(g, "copy"), 0);
}

TEST(StaticScales, FiltersUseAllOfInt8) {
  const Tensor filters = Tensor::empty(f32, {1, 64, 1});
  std::fill_n(filters.data<float>(), 64, 3);
  const Tensor values = choose_static_scales(filters, seen(64, 0, 1), 1).value().filters.values;
  EXPECT_EQ(std::ranges::count(std::span(values.data<int8_t>(), 64), 127), 64);
}

TEST(StaticScales, NeedAnActivationAndFiniteWeights) {
  RandomGraph g;
  const Tensor filters = g.values({80, 128, 1});
  EXPECT_FALSE(choose_static_scales(filters, seen(128, 0, 0), 1));
  EXPECT_FALSE(choose_static_scales(filters, {}, 1));
  filters.data<float>()[7] = INFINITY;
  EXPECT_FALSE(choose_static_scales(filters, seen(128, 0, 1), 1));
}

}  // namespace
}  // namespace fusee::detail::testing
