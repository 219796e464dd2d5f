#include "backends/cpu/gemm/inputs/rows.h"
#include "backends/cpu/machine/cache_model.h"

namespace fusee::detail::cpu {
namespace {

class AdjacentRows final : public Rows {
 public:
  AdjacentRows(int64_t stride, const DepthLayout& layout) : stride_(stride), layout_(layout) {}

  int64_t scratch_words(int64_t /*rows*/, int64_t /*depth*/) const override { return 0; }
  double cycles(int64_t /*depth*/) const override { return 0; }

  void read(const float* input, const RowRange& range, float* /*scratch*/,
            GemmBlock& block) const override {
    block.a = input + range.row * stride_ + (range.first > 0 ? layout_.row_offset(range.first) : 0);
    block.a_stride = stride_;
  }

 private:
  int64_t stride_;
  DepthLayout layout_;
};

class TransposedRows final : public Rows {
 public:
  explicit TransposedRows(MatrixStrides strides) : strides_(strides) {}

  int64_t scratch_words(int64_t rows, int64_t depth) const override {
    return rows * staggered(depth);
  }
  double cycles(int64_t depth) const override { return static_cast<double>(depth) * kGatherCycles; }

  void read(const float* input, const RowRange& range, float* scratch,
            GemmBlock& block) const override {
    const auto [row_stride, depth_stride] = strides_;
    const int64_t stride = staggered(range.depth);
    input += range.row * row_stride + range.first * depth_stride;
    // A line's worth of depth at a time, so that the lines of a transposed matrix stay in L1.
    for (int64_t begin = 0; begin < range.depth; begin += kLineFloats) {
      const int64_t end = std::min(begin + kLineFloats, range.depth);
      for (int64_t r = 0; r < range.rows; ++r) {
        for (int64_t k = begin; k < end; ++k) {
          scratch[r * stride + k] = input[r * row_stride + k * depth_stride];
        }
      }
    }
    block.a = scratch;
    block.a_stride = stride;
  }

 private:
  MatrixStrides strides_;
};

}  // namespace

RowsPtr strided_rows(MatrixStrides strides, const DepthLayout& layout) {
  if (strides.column == 1) return std::make_shared<AdjacentRows>(strides.row, layout);
  return std::make_shared<TransposedRows>(strides);
}

}  // namespace fusee::detail::cpu
