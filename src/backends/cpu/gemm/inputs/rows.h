// Where a product's rows come from.
#pragma once

#include "backends/cpu/gemm/kernels/patches.h"
#include "backends/cpu/gemm/microkernel.h"
#include "backends/cpu/machine/isa.h"

namespace fusee::detail::cpu {

struct MatrixStrides {
  int64_t row;
  int64_t column;
};

// Rows from `row` on, over the depth from `first` on.
struct RowRange {
  int64_t row;
  int64_t rows;
  int64_t first;
  int64_t depth;
};

class Rows {
 public:
  virtual ~Rows() = default;

  // Zero if the rows are read where they lie.
  virtual int64_t scratch_words(int64_t rows, int64_t depth) const = 0;
  // To make one row in scratch memory.
  virtual double cycles(int64_t depth) const = 0;
  // Sets the block's `a` and `a_stride`.
  virtual void read(const float* input, const RowRange& range, float* scratch,
                    GemmBlock& block) const = 0;
};

using RowsPtr = std::shared_ptr<const Rows>;

// For these two, the input has the given layout already, and strides and channels count words.
RowsPtr strided_rows(MatrixStrides strides, const DepthLayout& layout = {});
RowsPtr patch_rows(Isa isa, const Patches& patches, const DepthLayout& layout = {});

// Rows of floats in a microkernel's own numbers, or as they are if it has no encoding.
RowsPtr encoded_rows(RowsPtr floats, const Microkernel& kernel);

// From one encoded row to the next.
int64_t encoded_stride(const Microkernel& kernel, int64_t depth);

}  // namespace fusee::detail::cpu
