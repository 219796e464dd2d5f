#include "precision/precision.h"

#include <cmath>

#include "fusee/error.h"
#include "passes/rewriter.h"
#include "precision/fixed_steps.h"
#include "precision/layers.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

constexpr std::string_view names[] = {"exact",   "tf32", "int16", "bfloat16",
                                      "float16", "int8", "int4",  "auto"};

}  // namespace

Precision precision_named(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == std::end(names)) {
    throw UnsupportedError(
        cat("There is no precision ", quote(name), ". The precisions are ", join(names), '.'));
  }
  return static_cast<Precision>(found - std::begin(names));
}

std::string_view name(Precision precision) { return names[static_cast<int>(precision)]; }

void check_options(Precision precision, std::optional<double> tolerance, bool has_calibration) {
  if (tolerance && !(*tolerance > 0 && std::isfinite(*tolerance))) {
    throw InputError(cat("tolerance must be a finite number above 0, not ", *tolerance, '.'));
  }
  if (tolerance && precision != Precision::automatic) {
    throw InputError(
        cat(R"(tolerance is for precision="auto", not )", quote(name(precision)), '.'));
  }
  if (!tolerance && precision == Precision::automatic) {
    throw InputError(
        R"(The precision "auto" needs a tolerance, such as 1e-3. Give one to compile or load.)");
  }
  if (has_calibration && precision == Precision::exact) {
    throw InputError(R"(calibration is for a lower precision or a tolerance, not for "exact".)");
  }
}

Program with_precision(Program program, Precision precision, int threads) {
  check_options(precision, std::nullopt, false);
  if (precision == Precision::exact || precision == Precision::tf32) return program;
  Layers layers(std::move(program), threads);
  return layers.rewrite(layers.nearest(precision));
}

std::vector<Site> find_sites(const Program& program) {
  const Layers layers(program, 1);
  std::vector<Site> sites;
  size_t filters = 0;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const size_t before = sites.size();
    for (const Layer::Use& use : layers[layer].uses) {
      if (use.method == 0 && layers[layer].takes_int8 && layers.is_probed(use) &&
          layers.graph_of(use)[use.value].is<op::Conv>()) {
        sites.push_back({use.variant, use.value, filters});
      }
    }
    if (sites.size() > before) ++filters;
  }
  return sites;
}

// All sites with the same filters get the same steps, so those are stored once.
Program with_fixed_steps(Program program, std::span<const Site> sites,
                         std::span<const Statistics> statistics, int threads) {
  SharedConstants shared;
  std::map<size_t, std::optional<FixedConv>> fixed;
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
      if (!fixed.contains(site->filters)) {
        fixed[site->filters] =
            fix_steps(constants.evaluate(node.inputs[1]), statistics[site->filters],
                      threads == 0 ? default_threads() : threads);
      }
      const std::optional<FixedConv>& conv = fixed[site->filters];
      if (!conv) return std::nullopt;
      const Value x = round_to_steps(widen(operands[0]), *conv);
      const Value filters = decode(out.graph(), conv->filters, std::identity());
      return convert(emit(node.op, {x, filters}), node.type.dtype);
    };
    variants[variant].graph = Rewriter::run(graph, rule);
  }
  return program;
}

}  // namespace fusee::detail
