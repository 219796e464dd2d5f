#pragma once

// What the cpu backend's dynamic int8 products have to give. The reference backend does not round
// their activations, so the oracle spells that rounding out.

#include "backends/cpu/gemm/kernels/quantised.h"
#include "passes/quantised_weights.h"
#include "passes/rewriter.h"
#include "support/compare.h"

namespace fusee::detail::testing {

inline bool allows_int8(const Node& node) {
  if (const auto* conv = node.as<op::Conv>()) return conv->accuracy == Accuracy::int8;
  return node.is<op::Matmul>() && node.as<op::Matmul>()->accuracy == Accuracy::int8;
}

inline std::vector<Tensor> run_with_rounded_blocks(const Graph& graph,
                                                   std::span<const Tensor> inputs) {
  const auto rule = [&](Rewriter&, const Node& node,
                        std::span<const Value> operands) -> std::optional<Value> {
    if (!allows_int8(node)) return std::nullopt;
    const Node& weight = graph[quantised_weight(graph, node).value()];
    const float total =
        weight.as<op::Dequantise>()->per_byte > 1 ? cpu::kInt4Total : cpu::kInt8Total;
    const Value rounded = emit(op::RoundBlocks{static_cast<int64_t>(total)}, {operands[0]});
    return emit(node.op, {rounded, operands[1]});
  };
  return run_on_reference(Rewriter::run(graph, rule), inputs);
}

// As `matches_reference`, with that oracle.
inline ::testing::AssertionResult matches_rounded_blocks(const Graph& graph,
                                                         const std::vector<Tensor>& inputs) {
  if (std::ranges::count(cpu_kernels(graph, inputs, cpu::Isa::baseline), "reference") > 0) {
    return ::testing::AssertionFailure() << "a reference kernel runs";
  }
  const std::vector<Tensor> expected = run_with_rounded_blocks(graph, inputs);
  for (const cpu::Isa isa : usable_isas()) {
    const std::vector<Tensor> actual = run_on_cpu(graph, inputs, isa);
    for (size_t i = 0; i < expected.size(); ++i) {
      if (auto result = agrees(actual.at(i), expected[i], 1e-5); !result) {
        return result << " in output " << i << " on " << name(isa);
      }
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace fusee::detail::testing
