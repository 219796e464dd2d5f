
#include "core/debug.h"
#include "ir/text_form.h"
#include "ir/verifier.h"
#include "passes/fold_long_constants.h"
#include "passes/passes.h"

namespace fusee::detail {

Graph run_passes(const Graph& graph, std::span<const Pass> pipeline) {
  Graph result = graph;
  const auto show = [&](const char* stage) {
    debug("passes", [&] { return cat("\n==== after ", stage, '\n', print_graph(result)); });
  };
  show("lowering");
  for (const auto& [name, pass] : pipeline) {
    result = pass(result);
    show(name);
  }
  verify(result);
  return result;
}

Graph optimise(const Graph& graph) { return optimise(graph, std::identity()); }

Graph optimise(const Graph& graph, const std::function<Graph(const Graph&)>& lower) {
  const Pass pipeline[] = {{"widen_halves", widen_halves},
                           {"simplify", simplify},
                           {"share_heads", share_heads},
                           {"recognise_norms", recognise_norms},
                           {"sink_transposes", sink_transposes},
                           {"sink_reshapes", sink_reshapes},
                           {"hoist_over_concat", hoist_over_concat},
                           {"simplify", simplify},
                           {"absorb_padding", absorb_padding},
                           {"canonicalise_weights", canonicalise_weights},
                           {"fold_scales", fold_scales},
                           {"hoist_slices", hoist_slices},
                           {"fold_long_constants", fold_long_constants},
                           {"merge_products", merge_products},
                           {"expand_doubles", expand_doubles},
                           {"simplify", simplify},
                           {"lower", lower}};
  return run_passes(graph, pipeline);
}

}  // namespace fusee::detail
