#pragma once

// Rewrites that hold on any device and for every size. Each is in the file of its name.

#include "ir/graph.h"

namespace fusee::detail {

// Constants of up to this many elements are folded by passes; larger ones when they are packed.
inline constexpr int64_t largest_folded_constant = 8192;

// Folds small constants, merges views, drops what changes nothing and computes repeats once.
Graph simplify(const Graph& graph);

// Computes half-precision operators in float32, for backends with no half-precision kernels.
Graph widen_halves(const Graph& graph);

// Moves transposes toward the outputs, where most meet their inverse. Activations then stay
// channels-last through a whole convolutional network.
Graph sink_transposes(const Graph& graph);

// Moves reshapes that stand between a product and its activation or residual past those.
Graph sink_reshapes(const Graph& graph);

// Gives a convolution the zero padding that was applied before it.
Graph absorb_padding(const Graph& graph);

// Gives constant weights that are quantised, or widened from 16 bits, the form that
// quantised_weights.h describes. The later passes keep that form.
Graph canonicalise_weights(const Graph& graph);

// Applies a batch norm or an activation to each product whose channels were joined before it, so
// that it can be folded into that product.
Graph hoist_over_concat(const Graph& graph);

// Folds constant scales and shifts of a product's channels, such as a batch norm, into its
// weight and one bias.
Graph fold_scales(const Graph& graph);

// Finds RMS norms that a model spells out.
Graph recognise_norms(const Graph& graph);

// Lets attention share key and value heads that a model repeats, and broadcast its mask.
Graph share_heads(const Graph& graph);

// Computes only the rows that a later slice keeps, such as a class token's in the last layer.
Graph hoist_slices(const Graph& graph);

// Joins products of one value with several weights, such as queries, keys and values, where
// they have the same accuracy and weight format.
Graph merge_products(const Graph& graph);

// Spells out composites of float64, which have no kernels, so that their parts are fused and tiled.
Graph expand_doubles(const Graph& graph);

struct Pass {
  const char* name;
  std::function<Graph(const Graph&)> run;
};

// With `FUSEE_DEBUG=passes`, prints the graph after each.
Graph run_passes(const Graph& graph, std::span<const Pass> pipeline);

// All of the above, for a backend on the host.
Graph optimise(const Graph& graph);

// The same, and then the backend's own last pass.
Graph optimise(const Graph& graph, const std::function<Graph(const Graph&)>& lower);

}  // namespace fusee::detail
