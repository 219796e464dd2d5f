// A `quantise` node as a kernel that writes bytes.
#pragma once

#include "backends/cpu/gemm/kernels/quantise.h"
#include "backends/cpu/gemm/kernels/static_int8.h"
#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

// The form in which this processor multiplies activations with this zero point.
ByteSigns choose_signs(Isa isa, int zero);

// The node is one that `quantises_to_bytes` accepts. If its dtype is float32, the bytes are those
// that a product of it multiplies, in the form that `choose_signs` gives. They never leave a step.
class Quantiser {
 public:
  Quantiser(const Context& context, const Node& node);
  Quantiser(const Quantiser&) = delete;
  Quantiser& operator=(const Quantiser&) = delete;

  // For the channels from `first` on. It gives whether there was a NaN.
  bool run(const QuantiseRows& rows, int64_t first = 0) const;

  // Emits a task of its own. Both views are dense.
  void plan(Planner& planner, const View& floats, const View& bytes) const;

  uint8_t nan() const { return scale_.nan; }

  static constexpr double kCycles = 0.3;  // For each element.

 private:
  const QuantiseKernels& kernels_;
  std::vector<float> inverse_scales_;
  ByteScale scale_;
};

// For a group of one `quantise`, if it gives int8 or uint8.
std::optional<Step> quantise_step(const Context& context, ValueId value);

}  // namespace fusee::detail::cpu
