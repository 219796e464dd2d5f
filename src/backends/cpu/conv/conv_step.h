// A convolution with its epilogue, for steps that are made of several.
#pragma once

#include "backends/cpu/conv/conv_patches.h"
#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/weights/weights.h"

namespace fusee::detail::cpu {

// With the sizes of a plan.
Patches describe_patches(const Planner& planner, const Node& conv);

// Of Winograd's squares, for a conv whose filters are constant and suit the method; 0 if the
// direct method is faster.
int winograd_side(const Context& context, const Node& conv);

struct Conv {
  Conv(const Context& context, const Group& group);

  // Both views are dense.
  void plan(Planner& planner, const View& input, const View& result) const;

  Isa isa;
  const Node* node;
  std::optional<Weights> weights;                    // if they are constant
  std::shared_ptr<const PackedWeights> transformed;  // if Winograd's method is used
  int side = 0;                                      // of its squares
  Epilogue epilogue;
};

// Constant filters of a depthwise conv, as dense [taps..., channel].
std::shared_ptr<const Tensor> depthwise_filters(const Context& context, ValueId filters);

}  // namespace fusee::detail::cpu
