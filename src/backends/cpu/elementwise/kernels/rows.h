// Kernels that apply one function to a block of rows. Elementwise programs are made of them.
#pragma once

#include <cstdint>

#include "ir/functions.h"

namespace fusee::detail::cpu {

// Neighbours in a row are neighbours in memory. Steps from row to row count elements. `out` may be
// one of the operands, but overlaps none in any other way.
struct RowArguments {
  void* out;
  int64_t out_step;
  const void* in[3];
  int64_t in_step[3];
  int64_t rows;
  int64_t columns;
};

// Returns false if it met an integer division by zero.
using RowKernel = bool (*)(const RowArguments&);

struct RowFunction {
  RowKernel kernel = nullptr;
  // Optional variants, in which the first or the second operand has one element for each row.
  RowKernel repeating[2] = {};
  float cycles = 0.25F;  // A rough cost for each element, which decides how work is split.
};

// float32 functions on the vector type.
struct FloatRows {
  RowFunction (*function)(Fn fn);
  RowFunction exp2;  // `pow` of a constant 2.
};

// Loops that the compiler vectorises. Both give no kernel for what they lack.
struct TypedRows {
  RowFunction (*function)(Fn fn, DType dtype);
  RowFunction (*conversion)(DType from, DType to);
};

}  // namespace fusee::detail::cpu
