// How long a product takes in each arithmetic, for the choice of a layer's precision.
#pragma once

#include "backends/cpu/machine/isa.h"
#include "ir/graph.h"

namespace fusee::detail::cpu {

// As `Backend::product_cost`. The unit is one float32 multiply-add of a large product.
double product_cost(Isa isa, const Graph& graph, const Node& product, Bindings symbols,
                    Accuracy accuracy);

}  // namespace fusee::detail::cpu
