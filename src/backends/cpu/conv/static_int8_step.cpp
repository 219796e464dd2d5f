#include "backends/cpu/conv/static_int8_step.h"

#include <bit>
#include <cmath>

#include "backends/cpu/conv/conv_step.h"
#include "backends/cpu/gemm/fixed_product.h"
#include "backends/cpu/gemm/kernels/static_int8.h"
#include "core/element.h"
#include "runtime/thread_pool.h"

namespace fusee::detail::cpu {
namespace {

// With bytes of up to 255, the most that a pair of weights may total.
constexpr int kLargestPair = 128;
// Beyond this many blocks the sums in 32 bits could overflow.
constexpr int64_t kMostBlocks = 2048;

struct Source {
  ValueId value;
  FixedSteps steps;
};

std::optional<float> whole_bound(const Graph& graph, const Node& node, Fn fn) {
  const auto* held = node.is(fn) ? graph[node.inputs[1]].as<op::Constant>() : nullptr;
  if (held == nullptr || held->value.numel() != 1) return std::nullopt;
  const auto bound = read_element<float>(held->value);
  return bound == std::round(bound) ? std::optional(bound) : std::nullopt;
}

// Whether the schedule keeps a value in memory, and does not fuse it with the one reader given.
bool is_kept(const Context& context, ValueId value, ValueId reader) {
  const Graph& graph = context.graph;
  if (!graph[value].is_elementwise() && !anchors(graph, value)) return true;
  // To miss a reader costs only a step, and to look through the whole graph takes quadratic time.
  constexpr int kFarthestReader = 4096;
  const ValueId end = std::min(graph.size(), value + kFarthestReader);
  for (ValueId other = value + 1; other < end; ++other) {
    if (other != reader && std::ranges::count(graph[other].inputs, value) > 0) return true;
  }
  return std::ranges::count(graph.outputs(), value) > 0;
}

// The step rounds the activations itself if it can read them. If not, they are an epilogue's and
// that has rounded them.
std::optional<Source> find_source(const Context& context, ValueId input, int64_t channels) {
  const Graph& graph = context.graph;
  ValueId clamped = input;
  while (graph[clamped].is_view()) clamped = graph[clamped].inputs[0];
  const std::optional<float> high = whole_bound(graph, graph[clamped], Fn::min);
  if (!high) return std::nullopt;
  const Node& raised = graph[graph[clamped].inputs[0]];
  const std::optional<float> low = whole_bound(graph, raised, Fn::max);
  if (!low || *low > 0 || *high < 0 || *high - *low > 255) return std::nullopt;
  const Node& rounded = graph[raised.inputs[0]];
  if (!rounded.is(Fn::round)) return std::nullopt;

  Source source{input, {std::vector<float>(round_up(channels, kFixedOverrun)), *low, *high}};
  std::fill_n(source.steps.factors.begin(), channels, 1);
  const Node& scaled = graph[rounded.inputs[0]];
  if (clamped != input || !scaled.is(Fn::mul)) return source;
  const ValueId x = scaled.inputs[0], factors = scaled.inputs[1];
  const Shape& shape = graph[factors].type.shape;
  if (!context.constants.known(factors) || shape.empty() || product(shape) != channels ||
      shape.back() != channels || graph[x].type != graph[input].type ||
      !is_kept(context, x, rounded.inputs[0])) {
    return source;
  }
  const Tensor dense = context.constants.evaluate(factors).dense();
  std::copy_n(dense.data<float>(), channels, source.steps.factors.begin());
  source.value = x;
  return source;
}

struct PanelSurvey {
  int largest_pair = 0;
  int largest_squares = 1;  // Of the weights of a block's sum.
};

// Also adds each column's weights to `sums`.
PanelSurvey survey(const int8_t* weights, int64_t blocks, std::span<int32_t> sums) {
  const size_t pairs = 2 * sums.size();
  std::vector<int> totals(pairs), squares(pairs);
  PanelSurvey found;
  for (int64_t block = 0; block < blocks; ++block) {
    std::ranges::fill(squares, 0);
    for (int quad = 0; quad < kFixedDepth / 4; ++quad, weights += 2 * pairs) {
      for (size_t i = 0; i < pairs; ++i) {
        const int8_t a = weights[2 * i], b = weights[2 * i + 1];
        totals[i] += a + b;
        squares[i] += a * a + b * b;
        found.largest_pair = std::max(found.largest_pair, std::abs(a + b));
      }
    }
    found.largest_squares = std::max(found.largest_squares, std::ranges::max(squares));
  }
  for (size_t i = 0; i < pairs; ++i) sums[i / 2] += totals[i];
  return found;
}

std::optional<FixedFilters> pack(const Context& context, const QuantisedWeight& weight,
                                 int64_t channels, int64_t taps, float low) {
  const int64_t blocks = taps * round_up(channels, kBlockDepth) / kFixedDepth;
  if (blocks > kMostBlocks) return std::nullopt;
  FixedFilters filters{pack_quantised(context, weight, channels, taps, Bytes::as_they_are)};
  const int64_t width = kernels<FixedConvKernels>(context.isa).panel_width;
  std::vector<int32_t> sums(filters.packed.scales.size());
  std::vector<PanelSurvey> panels(sums.size() / width);
  ParallelRegion(context.threads).for_each(std::ssize(panels), 0, [&](int64_t i, std::byte*) {
    const auto* panel = reinterpret_cast<const int8_t*>(filters.packed.panels.matrix(i));
    panels[i] = survey(panel, blocks, std::span(sums).subspan(i * width, width));
  });
  filters.quiet = INT32_MAX;
  for (const auto& [largest_pair, largest_squares] : panels) {
    if (largest_pair > kLargestPair) return std::nullopt;
    filters.quiet = std::min(filters.quiet, INT16_MAX * INT16_MAX / largest_squares);
  }
  // A byte is its activation less `low`.
  for (const int32_t sum : sums) {
    filters.starts.push_back(std::bit_cast<float>(sum * static_cast<int32_t>(low)));
  }
  return filters;
}

}  // namespace

std::optional<Step> fixed_step(const Context& context, const Group& group) {
  const Node& node = context.graph[group.first()];
  const auto* conv = node.as<op::Conv>();
  if (conv == nullptr || conv->groups != 1 || !context.constants.known(node.inputs[1])) {
    return std::nullopt;
  }
  const std::optional<QuantisedWeight> found = find_quantised_weight(context.graph, node);
  if (!found || found->format != WeightFormat::int8) return std::nullopt;
  const QuantisedWeight& weight = *found;
  const Dims shape = evaluate(context.graph[node.inputs[1]].type.shape, {});
  const int64_t channels = shape[1], taps = shape.product() / shape[0] / channels;
  std::optional<Source> source = find_source(context, node.inputs[0], channels);
  if (!source) return std::nullopt;
  const float low = source->steps.low;
  auto filters = context.constants.derive<std::optional<FixedFilters>>(
      node.inputs[1], cat("fixed ", name(context.isa), ' ', static_cast<int>(low)),
      [&] { return pack(context, weight, channels, taps, low); });
  if (!*filters) return std::nullopt;

  Epilogue epilogue(context, group);
  Step step{.reads = epilogue.reads(), .packed_bytes = (*filters)->packed.panels.bytes()};
  step.reads.push_back(source->value);
  step.plan = [isa = context.isa, offer = offer_for(context.isa, weight.format, true), &node,
               source = std::move(*source), filters = std::move(filters),
               epilogue = std::move(epilogue)](Planner& planner) {
    FixedProduct product{.isa = isa,
                         .offer = offer,
                         .steps = &source.steps,
                         .filters = &**filters,
                         .input = planner.dense(planner.read(source.value)),
                         .patches = describe_patches(planner, node),
                         .result = planner.result()};
    product.epilogue = epilogue.plan(planner, product.result);
    emit_product(planner, product);
  };
  return step;
}

}  // namespace fusee::detail::cpu
