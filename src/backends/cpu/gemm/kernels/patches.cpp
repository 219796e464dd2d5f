#include "backends/cpu/gemm/kernels/patches.h"

#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

// Both may write up to a vector past the end, where the next run or the row's slack lies.
FUSEE_INLINE void fill_zeros(float* out, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) store(out + i, zero());
}

FUSEE_INLINE void copy_run(float* out, const float* in, int64_t n) {
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) store(out + i, load(in + i));
  if (i < n) store(out + i, load_first(in + i, static_cast<int>(n - i)));
}

FUSEE_INLINE int64_t clamp(int64_t x, int64_t low, int64_t high) {
  if (x < low) return low;
  return x > high ? high : x;
}

// A run of `length` floats for each of `rows` neighbouring pixels, from one line of the input.
struct Runs {
  const float* line;
  int64_t line_length;  // zero for a line of padding
  int64_t readable;     // less than that, where the last pixel ends with this group
  int64_t start;        // of the first run within the line; negative in the padding
  int64_t step;
  int64_t length;
  int64_t rows;
};

FUSEE_INLINE void copy_runs(Runs runs, float* out, int64_t out_stride) {
  // Within the line, reading on to the end of a vector is quicker than a partial load.
  const int64_t whole = (runs.length + kLanes - 1) / kLanes * kLanes;
  for (int64_t r = 0; r < runs.rows; ++r, runs.start += runs.step, out += out_stride) {
    if (runs.start >= 0 && runs.start + whole <= runs.readable) [[likely]] {
      const float* in = runs.line + runs.start;
      store(out, load(in));
      for (int64_t i = kLanes; i < whole; i += kLanes) store(out + i, load(in + i));
      continue;
    }
    const int64_t begin = clamp(-runs.start, 0, runs.length);
    const int64_t end = clamp(runs.line_length - runs.start, begin, runs.length);
    fill_zeros(out, begin);
    if (begin < end) copy_run(out + begin, runs.line + (runs.start + begin), end - begin);
    fill_zeros(out + end, runs.length - end);
  }
}

void gather(const Patches& patches, const PatchBlock& block) {
  const auto& [d, h, w] = patches.axes;
  const int64_t line_length = w.input * patches.pixel_stride;
  const int64_t other_groups = patches.pixel_stride - patches.channels;
  // Where the taps along the width adjoin in memory they are one run, which is what makes an image
  // of three channels cheap to gather.
  const bool adjoin = w.dilation == 1 && patches.channels == patches.pixel_stride;
  const int64_t runs_in_line = adjoin ? 1 : w.taps;
  const int64_t run_length = adjoin ? w.taps * patches.channels : patches.channels;

  for (int64_t row = 0; row < block.rows;) {
    const int64_t x = (block.row + row) % w.output;
    const int64_t line = (block.row + row) / w.output;
    const int64_t y = line % h.output;
    const int64_t z = line / h.output % d.output;
    const int64_t image = line / h.output / d.output;
    const int64_t rows = clamp(w.output - x, 0, block.rows - row);
    for (int64_t column = 0; column < block.columns;) {
      const int64_t run = (block.column + column) / run_length;
      const int64_t skipped = (block.column + column) % run_length;
      const int64_t tap = run / runs_in_line;
      const int64_t in_z = z * d.stride + tap / h.taps * d.dilation - d.padding;
      const int64_t in_y = y * h.stride + tap % h.taps * h.dilation - h.padding;
      const int64_t in_x = x * w.stride + run % runs_in_line * w.dilation - w.padding;
      const bool inside = in_z >= 0 && in_z < d.input && in_y >= 0 && in_y < h.input;
      const int64_t in_line = inside ? (image * d.input + in_z) * h.input + in_y : 0;
      const Runs runs{.line = block.input + in_line * line_length,
                      .line_length = inside ? line_length : 0,
                      .readable = inside ? line_length - other_groups : 0,
                      .start = in_x * patches.pixel_stride + skipped,
                      .step = w.stride * patches.pixel_stride,
                      .length = clamp(run_length - skipped, 0, block.columns - column),
                      .rows = rows};
      copy_runs(runs, block.out + row * block.out_stride + column, block.out_stride);
      column += runs.length;
    }
    row += rows;
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const PatchKernels& kernel_table<PatchKernels, FUSEE_TARGET::kIsa>() {
  static constexpr PatchKernels kTable{.gather = FUSEE_TARGET::gather};
  return kTable;
}

}  // namespace fusee::detail::cpu
