// A convolution with its epilogue, for steps that are made of several.
#pragma once

#include "backends/cpu/conv/conv_patches.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/weights/weights.h"

namespace fusee::detail::cpu {

// The image itself if it is dense or some neighbouring channels of a dense one, or else a copy.
View evenly_spaced(Planner& planner, const View& image);
int64_t pixel_stride(const View& image);  // Of such an image.

// With the sizes of a plan.
Patches describe_patches(const Planner& planner, const Node& conv);

// For a conv with constant filters, with a guess at each size that is a symbol.
Patches guess_patches(const Graph& graph, const Node& conv);

// Of Winograd's squares, for a conv with constant filters; 0 if it does not use the method.
int winograd_side(const Context& context, const Node& conv);

struct Conv {
  Conv(const Context& context, const Group& group);

  // What it reads as its image, which is not its operand if it does a `quantise` itself.
  ValueId input() const { return weights && weights->input ? *weights->input : node->inputs[0]; }

  // Both views are dense, but that a pointwise conv's input need only be `evenly_spaced`.
  void plan(Planner& planner, const View& input, const View& result) const;

  Isa isa;
  const Node* node;
  std::optional<Weights> weights;                    // if they are constant
  std::shared_ptr<const PackedWeights> transformed;  // if Winograd's method is used
  int side = 0;                                      // of its squares
  Epilogue epilogue;
};

// For statically quantised products and the `quantise` after each, as `HostKernels::join` does.
std::optional<Step> static_chain_step(const Context& context, std::span<const Group>& chain);

// Constant filters of a depthwise conv, as dense [taps..., channel].
std::shared_ptr<const Tensor> depthwise_filters(const Context& context, ValueId filters);

}  // namespace fusee::detail::cpu
