#include "backends/cpu/gemm/inputs/rows.h"
#include "backends/cpu/machine/cache_model.h"

namespace fusee::detail::cpu {
namespace {

class PatchRows final : public Rows {
 public:
  PatchRows(Isa isa, const Patches& patches, const DepthLayout& layout)
      : gather_(kernels<PatchKernels>(isa).gather), patches_(patches), layout_(layout) {}

  int64_t scratch_words(int64_t rows, int64_t depth) const override { return rows * stride(depth); }

  double cycles(int64_t depth) const override {
    return static_cast<double>(layout_.row_offset(depth)) * kGatherCycles;
  }

  void read(const float* input, const RowRange& range, float* scratch,
            GemmBlock& block) const override {
    block.a = scratch;
    block.a_stride = stride(range.depth);
    gather_(patches_, {.input = input,
                       .row = range.row,
                       .rows = range.rows,
                       .column = layout_.row_offset(range.first),
                       .columns = layout_.row_offset(range.depth),
                       .out = scratch,
                       .out_stride = block.a_stride});
  }

 private:
  // Whole vectors are stored, and none is wider than a line.
  int64_t stride(int64_t depth) const { return staggered(layout_.row_offset(depth) + kLineFloats); }

  void (*gather_)(const Patches&, const PatchBlock&);
  Patches patches_;
  DepthLayout layout_;
};

}  // namespace

RowsPtr patch_rows(Isa isa, const Patches& patches, const DepthLayout& layout) {
  return std::make_shared<PatchRows>(isa, patches, layout);
}

}  // namespace fusee::detail::cpu
