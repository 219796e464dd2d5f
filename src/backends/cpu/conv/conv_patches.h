// A convolution node as a matrix of patches.
#pragma once

#include <functional>

#include "backends/cpu/gemm/kernels/patches.h"
#include "ir/graph.h"

namespace fusee::detail::cpu {

// `size` gives each symbolic size a value.
inline Patches describe_patches(const Graph& graph, const Node& node,
                                const std::function<int64_t(const Size&)>& size) {
  const op::Sliding& sliding = node.as<op::Conv>()->sliding;
  const Shape& input = graph[node.inputs[0]].type.shape;
  const Shape& filters = graph[node.inputs[1]].type.shape;
  Patches patches{.channels = size(filters[1]), .pixel_stride = size(input.back())};
  const size_t spatial = sliding.stride.size();
  for (size_t i = 0; i < spatial; ++i) {
    patches.axes[3 - spatial + i] = {.input = size(input[1 + i]),
                                     .output = size(node.type.shape[1 + i]),
                                     .taps = size(filters[2 + i]),
                                     .stride = sliding.stride[i],
                                     .dilation = sliding.dilation[i],
                                     .padding = size(sliding.before[i])};
  }
  return patches;
}

// Whether the input already is the matrix of patches.
inline bool is_pointwise(const Patches& patches) {
  return std::ranges::all_of(patches.axes, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
  });
}

}  // namespace fusee::detail::cpu
