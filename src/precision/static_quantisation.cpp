#include "precision/static_quantisation.h"

#include <map>

#include "passes/rewriter.h"
#include "precision/layers.h"
#include "precision/static_scales.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

// With fewer channels or filters, quantising takes about as long as it saves.
constexpr int64_t fewest_channels = 16;

// Filters that come from integers are quantised already.
bool comes_from_floats(const Graph& graph, ValueId filters) {
  const auto elements = [&](ValueId value) {
    const auto* held = graph[value].as<op::Constant>();
    return held != nullptr ? held->value.numel() : 0;
  };
  return is_floating(graph[std::ranges::max(ancestors(graph, filters), {}, elements)].type.dtype);
}

bool suits_static_scales(const Graph& graph, const Constants& constants, const Node& node) {
  const auto* conv = node.as<op::Conv>();
  if (conv == nullptr || !node.in_scope || conv->groups != 1 || conv->sliding.stride.size() > 3 ||
      compute_dtype(node.type.dtype) != f32 || constants.known(node.inputs[0]) ||
      !constants.known(node.inputs[1])) {
    return false;
  }
  const Dims shape = evaluate(graph[node.inputs[1]].type.shape, {});
  const int64_t filters = shape[0], channels = shape[1];
  return std::min(filters, channels) >= fewest_channels && shape.product() > 0 &&
         comes_from_floats(graph, node.inputs[1]);
}

}  // namespace

std::vector<Site> find_sites(const Program& program) {
  SharedConstants shared;
  std::map<const void*, size_t> numbers;
  std::vector<Site> sites;
  const std::vector<Variant>& variants = program.methods.at(0).variants;
  for (size_t variant = 0; variant < variants.size(); ++variant) {
    const Graph& graph = variants[variant].graph;
    Constants constants(graph, shared);
    const std::vector<ValueId> leading = leading_convolutions(graph, constants);
    for (ValueId value = 0; value < graph.size(); ++value) {
      const Node& node = graph[value];
      if (!suits_static_scales(graph, constants, node) || std::ranges::count(leading, value) > 0) {
        continue;
      }
      const auto number = numbers.emplace(identity(constants, {node.inputs[1]}), numbers.size());
      sites.push_back({variant, value, number.first->second});
    }
  }
  return sites;
}

// All sites with the same filters get the same scales, so those are stored once.
Program quantise_statically(Program program, std::span<const Site> sites,
                            std::span<const Statistics> statistics, int threads) {
  if (threads < 1 || threads > most_threads) threads = default_threads();
  SharedConstants shared;
  std::map<size_t, std::optional<StaticConv>> by_filters;
  std::vector<Variant>& variants = program.methods[0].variants;
  for (size_t variant = 0; variant < variants.size(); ++variant) {
    const Graph& graph = variants[variant].graph;
    const Constants constants(graph, shared);
    const auto rule = [&](Rewriter& out, const Node& node,
                          std::span<const Value> operands) -> std::optional<Value> {
      const auto site = std::ranges::find_if(sites, [&](const Site& each) {
        return each.variant == variant && each.conv == out.current();
      });
      if (site == sites.end()) return std::nullopt;
      const auto [found, is_new] = by_filters.try_emplace(site->filters);
      std::optional<StaticConv>& quantised = found->second;
      if (is_new) {
        quantised = choose_static_scales(constants.evaluate(node.inputs[1]),
                                         statistics[site->filters], threads);
      }
      if (!quantised) return std::nullopt;
      return convert(convolve(*node.as<op::Conv>(), widen(operands[0]), *quantised),
                     node.type.dtype);
    };
    variants[variant].graph = Rewriter::run(graph, rule);
  }
  return program;
}

}  // namespace fusee::detail
