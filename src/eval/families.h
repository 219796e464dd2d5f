#pragma once

// The operators that compute, as `evaluate` calls them. Each gives a new dense tensor.

#include "ir/graph.h"

namespace fusee::detail::eval {

// A node with its operands and sizes.
struct Call {
  std::span<const Tensor> operands;
  DType dtype;  // Of the result, as is the shape.
  Dims shape;
  Bindings symbols;
  const OriginPtr& origin;

  Tensor empty_result() const { return Tensor::empty(dtype, shape); }
};

// movement.cpp
Tensor compute(const op::Concat& op, const Call& call);
Tensor compute(const op::Pad& op, const Call& call);
Tensor compute(const op::UpdateSlice& op, const Call& call);
Tensor compute(const op::Bitcast& op, const Call& call);

// indexing.cpp
Tensor compute(const op::Take& op, const Call& call);
Tensor compute(const op::Gather& op, const Call& call);
Tensor compute(const op::Scatter& op, const Call& call);

// selection.cpp
Tensor compute(const op::Count& op, const Call& call);
Tensor compute(const op::Repeat& op, const Call& call);

// random.cpp
Tensor compute(const op::Random& op, const Call& call);

// elementwise.cpp
Tensor compute(const op::Elementwise& op, const Call& call);

// reduction.cpp
Tensor compute(const op::Reduce& op, const Call& call);
Tensor compute(const op::Scan& op, const Call& call);
Tensor compute(const op::LogScan& op, const Call& call);
Tensor compute(const op::Search& op, const Call& call);
Tensor compute(const op::Argsort& op, const Call& call);

// matmul.cpp
Tensor compute(const op::Matmul& op, const Call& call);

// fourier.cpp
Tensor compute(const op::Fft& op, const Call& call);

// linalg.cpp
Tensor compute(const op::Linalg& op, const Call& call);

// window.cpp
Tensor compute(const op::Conv& op, const Call& call);
Tensor compute(const op::Pool& op, const Call& call);

}  // namespace fusee::detail::eval
