#include "backends/cpu/gemm/inputs/rows.h"
#include "backends/cpu/machine/cache_model.h"

namespace fusee::detail::cpu {
namespace {

int64_t stride_of(const DepthLayout& layout, const RowEncoding& encoding, int64_t depth) {
  return encoding.is_gapless ? layout.row_size(depth) : staggered(layout.row_size(depth));
}

class EncodedRows final : public Rows {
 public:
  EncodedRows(RowsPtr floats, const Microkernel& kernel)
      : floats_(std::move(floats)), layout_(kernel.layout), encoding_(*kernel.encoding) {}

  int64_t scratch_words(int64_t rows, int64_t depth) const override {
    // A shallower block may take more rows at once, but never more words than this.
    const int64_t few = std::min(rows, kMostAtOnce);
    return encoded_words(rows, depth) + floats_->scratch_words(few, depth);
  }

  double cycles(int64_t depth) const override {
    return floats_->cycles(depth) + static_cast<double>(depth) * encoding_.cycles;
  }

  void read(const float* input, const RowRange& range, float* scratch,
            GemmBlock& block) const override {
    block.a = scratch;
    block.a_stride = stride_of(layout_, encoding_, range.depth);
    float* const spare = scratch + encoded_words(range.rows, range.depth);
    const int64_t most = rows_at_once(range);
    for (int64_t done = 0; done < range.rows; done += most) {
      const int64_t rows = std::min(most, range.rows - done);
      GemmBlock floats;
      floats_->read(input, {range.row + done, rows, range.first, range.depth}, spare, floats);
      encoding_.encode({.x = floats.a,
                        .x_stride = floats.a_stride,
                        .rows = rows,
                        .first = range.first,
                        .depth = range.depth,
                        .out = scratch + done * block.a_stride,
                        .out_stride = block.a_stride});
    }
  }

 private:
  static constexpr int64_t kMostAtOnce = 16;

  int64_t encoded_words(int64_t rows, int64_t depth) const {
    return round_up(rows * stride_of(layout_, encoding_, depth), kLineFloats);
  }

  // Floats that have to be copied are encoded while they are still in L1.
  int64_t rows_at_once(const RowRange& range) const {
    if (floats_->scratch_words(1, range.depth) == 0) return range.rows;
    return std::clamp<int64_t>(cache_sizes().l1 / 8 / (range.depth + 1), 1, kMostAtOnce);
  }

  RowsPtr floats_;
  DepthLayout layout_;
  RowEncoding encoding_;
};

}  // namespace

RowsPtr encoded_rows(RowsPtr floats, const Microkernel& kernel) {
  return kernel.encoding ? std::make_shared<EncodedRows>(std::move(floats), kernel) : floats;
}

int64_t encoded_stride(const Microkernel& kernel, int64_t depth) {
  return stride_of(kernel.layout, *kernel.encoding, depth);
}

}  // namespace fusee::detail::cpu
