// The families of `single_step`. Each gives the function that plans a node, or an empty one for a
// dtype that it has no kernel for. The step reads all the node's inputs.
#pragma once

#include "backends/cpu/steps/ranges.h"
#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

using PlanFunction = std::function<void(Planner&)>;

// movement.cpp
PlanFunction plan_size(const op::SizeValue& op);
PlanFunction plan_iota();
PlanFunction plan_bitcast(const Node& node);
PlanFunction plan_concat(const Node& node, const op::Concat& op);
PlanFunction plan_pad(const Node& node, const op::Pad& op);
PlanFunction plan_update_slice(const Node& node, const op::UpdateSlice& op);

// indexing.cpp
PlanFunction plan_take(const Node& node, const op::Take& op);
PlanFunction plan_gather(const Node& node, const op::Gather& op);

// complex.cpp
PlanFunction plan_complex(const Context& context, const Node& node);

// scatter.cpp and sort.cpp
PlanFunction plan_scatter(const Node& node, const op::Scatter& op);
PlanFunction plan_argsort(const Context& context, const Node& node, const op::Argsort& op);
PlanFunction plan_search(const Context& context, const Node& node, const op::Search& op);

// selection.cpp
PlanFunction plan_count(const Node& node);
PlanFunction plan_repeat(const Node& node);
PlanFunction plan_random(const Node& node);

// reduce.cpp and scan.cpp
PlanFunction plan_reduce(const Context& context, const Node& node, const op::Reduce& op);
// For a float64 sum of float32 elements or of their squared deviations, as in a variance. It reads
// past the conversion, so that no float64 tensor of their size is made.
std::optional<Step> wide_sum_step(const Context& context, ValueId value);
PlanFunction plan_scan(const Node& node, const op::Scan& op);

// normalise.cpp
PlanFunction plan_softmax(Isa isa, const Node& node, const op::Softmax& op);
PlanFunction plan_norm(Isa isa, const Node& node, const op::Norm& op);

// attention.cpp and window.cpp
PlanFunction plan_attention(Isa isa, const Node& node, const op::Attention& op);
PlanFunction plan_pool(Isa isa, const Node& node, const op::Pool& op);

// A dense shape as the axes before one axis, that axis, and the axes after it.
struct AroundAxis {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  AroundAxis(const Dims& shape, size_t axis) : length(shape[axis]) {
    for (size_t i = 0; i < axis; ++i) outer *= shape[i];
    for (size_t i = axis + 1; i < shape.size(); ++i) inner *= shape[i];
  }
};

inline int64_t pieces(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace fusee::detail::cpu
