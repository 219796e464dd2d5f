#include "passes/fold_long_constants.h"
#include "passes/gpu_passes.h"
#include "passes/passes.h"
#include "passes/quantisation.h"

namespace fusee::detail::cuda {

Graph prepare(const Graph& graph, DType products) {
  const auto round = [&](const Graph& wide) {
    return products == f32 ? wide : round_products(wide, products);
  };
  const auto expand = [](const Graph& quantised) { return expand_quantisation(quantised); };
  const Pass pipeline[] = {{"expand_quantisation", expand},
                           {"simplify", simplify},
                           {"recognise_norms", recognise_norms},
                           {"narrow_halves", narrow_halves},
                           {"simplify", simplify},
                           {"share_heads", share_heads},
                           {"sink_transposes", sink_transposes},
                           {"sink_reshapes", sink_reshapes},
                           {"simplify", simplify},
                           {"absorb_padding", absorb_padding},
                           {"fold_norms", fold_norms},
                           {"fold_scales", fold_scales},
                           {"hoist_slices", hoist_slices},
                           {"fold_long_constants", fold_long_constants},
                           {"merge_products", merge_products},
                           {"round_products", round},
                           {"fit_kernels", fit_kernels},
                           {"simplify", simplify},
                           {"wrap_operands", wrap_operands}};
  return run_passes(graph, pipeline);
}

}  // namespace fusee::detail::cuda
