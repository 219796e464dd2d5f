#include <cmath>

#include "backends/cpu/gemm/weights/scaled_panels.h"
#include "backends/cpu/machine/extensions.h"

namespace fusee::detail::cpu {
namespace {

constexpr int64_t kSampledPanels = 4;
// The least factor is 2^-8, which the kernel's scaling makes up for.
constexpr int kFactorBits = 8;

struct PairedPanels {
  PackedWeights panels;
  std::vector<float> factors;
};

// A few panels of floats, from all over the matrix.
std::vector<std::vector<float>> sample_panels(const FloatWeights& floats) {
  const int64_t width = floats.panel_width(), panels = ceil_div(floats.columns(), width);
  const int64_t count = std::min(panels, kSampledPanels);
  std::vector<std::vector<float>> sample(count, std::vector<float>(floats.panel_words()));
  std::vector<float> scratch(floats.panel_words());
  for (int64_t i = 0; i < count; ++i) {
    floats.read_panel(0, i * panels / count * width, sample[i].data(), scratch.data());
  }
  return sample;
}

// For each depth, about how large its weights are. An input whose weights are all small tends to be
// large, and the factors give that size back to the weights.
std::vector<float> choose_factors(const FloatWeights& floats,
                                  const std::vector<std::vector<float>>& sample) {
  const int64_t depth = floats.depth(), width = floats.panel_width();
  std::vector<float> sizes(depth);
  for (const std::vector<float>& panel : sample) {
    std::vector<float> shares(width);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < width; ++j) shares[j] += std::abs(panel[k * width + j]);
    }
    for (float& total : shares) total = std::isnormal(total) ? 1 / total : 0;
    for (int64_t k = 0; k < depth; ++k) {
      float size = 0;
      for (int64_t j = 0; j < width; ++j) size += std::abs(panel[k * width + j]) * shares[j];
      if (std::isfinite(size)) sizes[k] += size;
    }
  }
  std::vector<float> sorted = sizes;
  std::ranges::nth_element(sorted, sorted.begin() + depth / 2);
  const double usual = std::max<double>(sorted[depth / 2], 0x1p-100);
  // The nearest power of two, so that all the usual depths get the same one.
  const auto exponent = [&](float size) { return std::ilogb(size / usual * M_SQRT2 + 0x1p-20); };
  const int top = std::min(exponent(std::ranges::max(sizes)), kFactorBits / 2);
  std::vector<float> factors(round_up(depth, kScaledStep), 1);
  for (int64_t k = 0; k < depth; ++k) {
    factors[k] = std::ldexp(1.0F, std::clamp(exponent(sizes[k]) - top, -kFactorBits, 0));
  }
  return factors;
}

// Gives nothing if most of a sample's blocks would be multiplied plainly.
std::optional<PairedPanels> pack(const Context& context, const FloatWeights& floats,
                                 const ScaledFormat& format) {
  const auto& family = kernels<PairedKernels>(context.isa);
  const std::vector<std::vector<float>> sample = sample_panels(floats);
  std::vector<float> factors = choose_factors(floats, sample);
  std::vector<float> trial(format.panel_stride(floats.depth()));
  int64_t paired = 0;
  for (const std::vector<float>& panel : sample) {
    paired += family.pack(
        {panel.data(), floats.panel_width(), floats.depth(), factors.data(), trial.data()});
  }
  if (2 * paired < std::ssize(sample) * ceil_div(floats.depth(), format.block)) return std::nullopt;
  const PackedWeights panels = format.pack(floats, context.threads, [&](ScaledPacking panel) {
    panel.factors = factors.data();
    family.pack(panel);
  });
  return PairedPanels{panels, std::move(factors)};
}

Microkernel paired_kernel(const PairedKernels& family, const ScaledFormat& format,
                          const float* factors, int64_t rows, int64_t depth) {
  Microkernel kernel = format.microkernel(rows, depth);
  const bool pairs = rows >= kFewestPairedRows;
  kernel.name = pairs ? " paired" : "";
  kernel.multiply = pairs ? family.multiply : family.multiply_plainly;
  kernel.costs = {.rate = (pairs ? 1.13 : 1) * family.panel_width,
                  .read_cycles = pairs ? 0.2 : 0.08};
  const auto encode = [encode = pairs ? family.encode : family.encode_plainly,
                       factors](const EncodingBlock& block) { encode(block, factors); };
  kernel.encoding = {.name = "scale rows", .cycles = pairs ? 0.6 : 0.2, .encode = encode};
  return kernel;
}

}  // namespace

std::optional<Weights> paired_weights(const Context& context, const FloatWeights& floats) {
  // Below these, scaling the rows and the sums takes what the pairs save.
  constexpr int64_t kLeastDepth = 256, kLeastColumns = 256;
  if (!extensions(context.isa).adders || !floats.is_one_matrix() || floats.depth() < kLeastDepth ||
      floats.columns() < kLeastColumns) {
    return std::nullopt;
  }
  const auto& family = kernels<PairedKernels>(context.isa);
  const ScaledFormat format{kPairedBlock, kPairedHeader, 1, family.panel_width};
  const auto packed = floats.derive<std::optional<PairedPanels>>(
      "paired", [&] { return pack(context, floats, format); });
  if (!*packed) return std::nullopt;
  return Weights{{packed, &(*packed)->panels},
                 [&family, format, factors = (*packed)->factors.data(), depth = floats.depth()](
                     int64_t rows) { return paired_kernel(family, format, factors, rows, depth); }};
}

}  // namespace fusee::detail::cpu
