#include "precision/static_scales.h"

#include <cmath>
#include <numeric>

#include "eval/conversion.h"
#include "precision/compensated_rounding.h"

namespace fusee::detail {
namespace {

// From the lowest quantised activation to the highest. A byte then has a value left for NaN.
constexpr int levels = 254;
// A channel that the filters all but ignore gets a scale of at most so many times the largest
// needed.
constexpr double most_spare = 8;

// Other arguments exceed the ranges that the batches showed, the further the fewer pixels those
// had, and saturating costs far more than rounding.
double headroom_for(int64_t pixels) {
  return std::min(1 + 100 / std::sqrt(static_cast<double>(pixels)), 4.0);
}

// Divides the levels between the signs as the ranges are divided.
int lowest_level(const Statistics& seen) {
  const double below = -std::accumulate(seen.lowest.begin(), seen.lowest.end(), 0.0);
  const double above = std::accumulate(seen.highest.begin(), seen.highest.end(), 0.0);
  if (below == 0) return 0;
  const auto share = static_cast<int>(std::ceil(levels * below / (below + above)));
  return -std::min(share, above == 0 ? levels : levels - 1);
}

// The least scale at which each channel would not have saturated.
std::vector<double> needed_scales(const Statistics& seen, int low) {
  std::vector<double> scales(seen.channels());
  for (size_t c = 0; c < scales.size(); ++c) {
    scales[c] = std::max(seen.lowest[c] / static_cast<double>(std::min(low, -1)),
                         seen.highest[c] / static_cast<double>(std::max(low + levels, 1)));
  }
  return scales;
}

// How much a change in each channel moves the results. Every filter counts alike, for a norm may
// scale its result afterwards.
std::vector<double> channel_gains(const Tensor& filters, std::span<const double> scales) {
  const size_t taps = filters.numel() / filters.shape()[0] / scales.size();
  std::vector<double> gains(scales.size()), squares(scales.size());
  const float* weight = filters.data<float>();
  for (int64_t filter = 0; filter < filters.shape()[0]; ++filter) {
    double total = 0;
    for (size_t c = 0; c < scales.size(); ++c, weight += taps) {
      squares[c] = 0;
      for (const double each : std::span(weight, taps)) squares[c] += each * each;
      total += squares[c] * scales[c] * scales[c];
    }
    for (size_t c = 0; total > 0 && c < scales.size(); ++c) gains[c] += squares[c] / total;
  }
  for (double& gain : gains) gain = std::sqrt(gain);
  return gains;
}

// A channel that the batches hardly woke may answer strongly to other arguments. So each scale is
// raised until its effect on the results is halfway, as a ratio, to that of the coarsest. That
// also evens out the weights that the scales are folded into.
std::vector<float> choose_scales(const Tensor& filters, std::span<const double> needed,
                                 double headroom) {
  const std::vector<double> gains = channel_gains(filters, needed);
  std::vector<double> effects(needed.size());
  std::ranges::transform(needed, gains, effects.begin(), std::multiplies());
  std::vector<double> sorted = effects;
  std::ranges::sort(sorted);
  // The median of those that woke at all.
  const auto woke = std::ranges::count_if(sorted, [](double effect) { return effect > 0; });
  const double usual = sorted[sorted.size() - 1 - woke / 2];
  const double coarsest = most_spare * std::ranges::max(needed);
  std::vector<float> scales(needed.size());
  for (size_t c = 0; c < scales.size(); ++c) {
    const double effect = std::sqrt(std::max(effects[c], usual) * sorted.back());
    const double scale = effect < coarsest * gains[c] ? effect / gains[c] : coarsest;
    scales[c] = static_cast<float>(std::max(headroom * scale, 0x1p-100));
  }
  return scales;
}

}  // namespace

std::optional<StaticConv> choose_static_scales(const Tensor& filters, const Statistics& seen,
                                               int threads) {
  const Tensor floats = eval::converted(filters, f32);
  const int low = lowest_level(seen);
  const std::vector<double> needed = needed_scales(seen, low);
  const auto is_finite = [](float x) { return std::isfinite(x); };
  if (std::ranges::none_of(needed, [](double scale) { return scale > 0; }) ||
      !std::ranges::all_of(std::span(floats.data<float>(), floats.numel()), is_finite)) {
    return std::nullopt;
  }
  const std::vector<float> scales = choose_scales(floats, needed, headroom_for(seen.pixels));
  std::optional<Codes> codes = round_compensated(floats, scales, seen.products, threads);
  if (!codes) return std::nullopt;
  const Tensor inverses = Tensor::empty(f32, {seen.channels()});
  std::ranges::transform(scales, inverses.data<float>(), [](float scale) { return 1 / scale; });
  return StaticConv{inverses, low, low + levels, std::move(*codes)};
}

Value convolve(const op::Conv& conv, Value x, const StaticConv& quantised) {
  Graph& graph = *x.graph;
  const Value activations =
      emit(op::Quantise{f32, quantised.low, quantised.high},
           {x, constant(graph, quantised.inverse_scales), scalar(graph, f32, 0)});
  return emit(conv, {activations, decode(graph, quantised.filters, std::identity())});
}

}  // namespace fusee::detail
