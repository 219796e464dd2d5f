#pragma once

#include <functional>

#include "ir/graph.h"

namespace fusee::detail::eval {

// The value of one node that is not an input, computed plainly on one thread. Operands may have
// any strides. A view's result may share its operand's memory; any other result is new and dense,
// or a constant's own tensor. An index out of range and an integer division by zero throw
// `InputError`.
Tensor evaluate(const Node& node, std::span<const Tensor> operands, Bindings symbols);

// A graph's outputs, which may share memory with the inputs, the constants and each other.
// The graph's checks must hold. `finished`, if given, is called after each node.
std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs, Bindings symbols,
                        const std::function<void(ValueId)>& finished = nullptr);

// The errors that every backend raises in the same words.
[[noreturn]] void refuse_index(int64_t index, int64_t size, const OriginPtr& origin);
[[noreturn]] void refuse_division_by_zero(const OriginPtr& origin);

}  // namespace fusee::detail::eval
