#pragma once

// The tuned steps, a function for each kind of group. One that returns nothing leaves its group
// to the reference kernels.

#include <optional>

#include "backends/cpu/machine/isa.h"
#include "passes/fusion.h"
#include "runtime/constants.h"
#include "runtime/step.h"

namespace fusee::detail::cpu {

// The graph outlives the steps; the rest of this lasts only while they are made.
struct Context {
  const Graph& graph;
  Constants& constants;
  Isa isa;
  int threads;
};

// Whether an elementwise or convert node can be part of an elementwise step or an epilogue.
bool fuses(const Graph& graph, ValueId value);

// Whether a matmul or conv node has a tuned step. If so, that step takes any epilogue of nodes
// that `fuses` accepts and whose result has the node's dtype.
bool anchors(const Graph& graph, ValueId value);

Step elementwise_step(const Context& context, const Group& group);
Step matmul_step(const Context& context, const Group& group);
Step conv_step(const Context& context, const Group& group);

// For a matmul whose right operand is one column that is not constant.
std::optional<Step> gemv_step(const Context& context, const Group& group);

// For a conv in which each channel has one filter of its own; `conv_step` takes all the others.
bool is_depthwise(const Graph& graph, ValueId conv);
bool filters_one_channel(const Graph& graph, ValueId conv);  // As a blur or a FIR filter does.
Step depthwise_step(const Context& context, const Group& group);

// Each of these may give one step for the first few groups of a chain, as `HostKernels::join` does.
std::optional<Step> separable_step(const Context& context, std::span<const Group>& chain);
std::optional<Step> rotary_step(const Context& context, std::span<const Group>& chain);

// Any other single node: movement, reductions, pooling, softmax, norms and attention.
std::optional<Step> single_step(const Context& context, ValueId value);

// Emits a copy between any two views of one dtype and shape.
void plan_copy(Isa isa, Planner& planner, const View& from, const View& to);

}  // namespace fusee::detail::cpu
