// A group of cheap float32 functions, computed in registers. As row kernels, each of them would
// spend most of its time on a pass over the L1 cache. Both ways give the same numbers.
#pragma once

#include <span>

#include "backends/cpu/elementwise/kernels/register_rows.h"
#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

class RegisterProgram {
 public:
  // None unless there are several nodes, all cheap, and only those inside the group are bool.
  static std::optional<RegisterProgram> of(const Context& context, std::span<const ValueId> nodes);

  // Emits nothing and gives false unless the rows are long, and contiguous or repeated in each
  // view.
  bool emit(Planner& planner, const View& result, const std::string& name) const;

 private:
  friend class RegisterCompiler;

  // The operands are the result, the reads, the numbers 0 and 1, and then the intermediate values.
  const RegisterKernels* kernels_ = nullptr;
  std::vector<ValueId> reads_;
  std::vector<RegisterInstruction> instructions_;
  int operands_ = 0;
};

}  // namespace fusee::detail::cpu
