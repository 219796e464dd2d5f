#pragma once

#include <gtest/gtest.h>

#include "core/element.h"
#include "eval/eval.h"
#include "fusee/error.h"

namespace fusee::detail::eval {

using Numbers = std::vector<double>;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

inline Tensor array(DType dtype, const Dims& shape, const Numbers& values) {
  Tensor tensor = Tensor::empty(dtype, shape);
  for (int64_t i = 0; i < tensor.numel(); ++i) write_element(tensor, i, values.at(i));
  return tensor;
}

inline Tensor row(DType dtype, const Numbers& values) {
  return array(dtype, {std::ssize(values)}, values);
}

// One operator's value, by way of a graph so that the shape rule applies.
inline Tensor evaluated(const Op& op, const std::vector<Tensor>& operands) {
  Graph graph;
  std::vector<ValueId> inputs;
  for (const Tensor& x : operands) {
    inputs.push_back(graph.add(op::Input{cat(inputs.size()), {x.dtype(), to_shape(x.shape())}}));
  }
  graph.add_output(graph.add(op, inputs));
  return run(graph, operands, {})[0];
}

// As text, which tells the zeros apart and makes NaN equal to itself.
inline std::string shown(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  Numbers values;
  for (int64_t i = 0; i < dense.numel(); ++i) {
    const auto value = read_element<double>(dense, i);
    values.push_back(std::isnan(value) ? nan : value);
  }
  return join(values, " ");
}

inline std::string shown(const Op& op, const std::vector<Tensor>& operands) {
  return shown(evaluated(op, operands));
}

}  // namespace fusee::detail::eval
