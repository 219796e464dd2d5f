// A convolution with its epilogue, for steps that are made of several.
#pragma once

#include "backends/cpu/dense/conv_patches.h"
#include "backends/cpu/dense/epilogue.h"
#include "backends/cpu/dense/packed_weights.h"

namespace fusee::detail::cpu {

// With the sizes of a plan.
Patches describe_patches(const Planner& planner, const Node& conv);

// Of Winograd's squares, for a conv with constant filters; 0 for the direct method.
int winograd_side(const Context& context, const Node& conv);

struct Conv {
  Conv(const Context& context, const Group& group);

  // Both views are dense.
  void plan(Planner& planner, const View& input, const View& result) const;

  Isa isa;
  const Node* node;
  std::shared_ptr<const PackedWeights> weights;  // if they are constant
  int side = 0;                                  // of Winograd's squares, if they are used
  Epilogue epilogue;
};

// Constant filters of a depthwise conv, as dense [taps..., channel].
std::shared_ptr<const Tensor> depthwise_filters(const Context& context, ValueId filters);

}  // namespace fusee::detail::cpu
