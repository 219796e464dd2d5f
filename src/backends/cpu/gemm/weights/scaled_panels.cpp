#include "backends/cpu/gemm/weights/scaled_panels.h"

namespace fusee::detail::cpu {

int64_t ScaledFormat::panel_stride(int64_t depth) const {
  const int64_t lines = round_up(depth, kScaledStep) / elements_in_word;
  return (ceil_div(depth, block) * kPanelHeaderLines + lines) * width;
}

Microkernel ScaledFormat::microkernel(int64_t rows, int64_t depth) const {
  return {.panel_width = width,
          .panel_stride = panel_stride(depth),
          // One or two rows take four panels at once.
          .column_unit = rows <= 2 ? 4 * width : width,
          .wants_blocks = true,
          .layout = {.unit = block,
                     .row_words = header + block / elements_in_word,
                     .panel_words = panel_stride(block)}};
}

PackedWeights ScaledFormat::pack(const FloatWeights& floats, int threads,
                                 const std::function<void(ScaledPacking)>& pack) const {
  const int64_t stride = panel_stride(floats.depth());
  const PackedWeights packed(1, ceil_div(floats.columns(), width) * stride, threads);
  floats.for_each_panel(2 * floats.panel_words(),
                        [&](int64_t, int64_t column, int64_t columns, float* scratch) {
                          floats.read_panel(0, column, scratch, scratch + floats.panel_words());
                          for (int64_t done = 0; done < columns; done += width) {
                            pack({.source = scratch + done,
                                  .stride = floats.panel_width(),
                                  .depth = floats.depth(),
                                  .panel = packed.matrix(0) + (column + done) / width * stride});
                          }
                        });
  return packed;
}

}  // namespace fusee::detail::cpu
