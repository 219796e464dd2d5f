// The tasks of a product that is a step of its own.
#pragma once

#include <variant>

#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/gemm.h"

namespace fusee::detail::cpu {

// Where each of several products finds its operands. Strides count words.
struct GemmBatch {
  Dims shape;
  Dims a;
  Dims b;
  // Whether their results are neighbouring columns, as a convolution's groups are, and not rows.
  bool is_side_by_side = false;
};

struct GemmJob {
  Isa isa;
  GemmShape shape;
  View input;
  std::variant<MatrixStrides, Patches> rows;  // How the input, which is not encoded, holds them.
  const float* packed = nullptr;              // Unless the shape has strides for b.
  Ref unpacked;                               // If it has.
  GemmBatch batch;
  Microkernel kernel;
  View result;
  PlannedEpilogue epilogue;
};

void plan_gemm(Planner& planner, GemmJob job);

}  // namespace fusee::detail::cpu
