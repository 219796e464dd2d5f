// The constant operand of a product, packed in the format that suits it and the processor.
#pragma once

#include "backends/cpu/gemm/microkernel.h"
#include "backends/cpu/gemm/weights/float_weights.h"
#include "backends/cpu/gemm/weights/packed_weights.h"
#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

struct Weights {
  std::shared_ptr<const PackedWeights> packed;
  // The best for a product of so many rows.
  std::function<Microkernel(int64_t rows)> microkernel;
  std::optional<ValueId> input;  // If the rows are not the node's first operand.
};

Accuracy accuracy_of(const Node& product);

// For a matmul or a conv whose second operand is constant.
Weights choose_weights(const Context& context, const Node& node);
// For float32 weights, in the fastest format that the node's accuracy allows.
Weights choose_float_weights(const Context& context, const Node& node, const FloatWeights& floats);

// Fewer rows mostly wait for their weights, and the plain tile reads those less often.
inline constexpr int64_t kFewestPairedRows = 28;
// The most float32 weights that are expected to stay in L2 between calls.
inline constexpr int64_t kLargestCached = 1 << 18;

// The formats, each in a file of its own. One that does not suit the node gives nothing.
std::optional<Weights> quantised_weights(const Context& context, const Node& node);
std::optional<Weights> int16_weights(const Context& context, const FloatWeights& floats);
std::optional<Weights> paired_weights(const Context& context, const FloatWeights& floats);
std::optional<Weights> static_int8_weights(const Context& context, const Node& node);
Weights float32_weights(const Context& context, const FloatWeights& floats);
Weights float64_weights(const Context& context, const Node& node);

// Whether 16-bit integers are the faster for one matrix of this size.
bool takes_int16(Isa isa, int64_t depth, int64_t columns);

// The kernels that also take a right operand that is not constant.
Microkernel float32_kernel(Isa isa, int64_t rows, int64_t depth);
Microkernel float64_kernel(Isa isa, int64_t depth);

}  // namespace fusee::detail::cpu
