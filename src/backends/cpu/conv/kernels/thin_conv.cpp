#include "backends/cpu/conv/kernels/thin_conv.h"

#include "backends/cpu/gemm/kernels/epilogue.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kPixels = kThinPixels;

// Points each tap of one output pixel at its input pixel. Returns whether none is padding.
bool find_sources(const ThinConv& conv, int64_t pixel, const float** sources) {
  const auto& [d, h, w] = conv.patches.axes;
  const int64_t line = pixel / w.output, plane = line / h.output;
  bool inside = true;
  for (int64_t i = 0; i < d.taps; ++i) {
    const int64_t z = plane % d.output * d.stride + i * d.dilation - d.padding;
    for (int64_t j = 0; j < h.taps; ++j) {
      const int64_t y = line % h.output * h.stride + j * h.dilation - h.padding;
      const bool has_line = z >= 0 && z < d.input && y >= 0 && y < h.input;
      const int64_t start = ((plane / d.output * d.input + z) * h.input + y) * w.input;
      int64_t x = pixel % w.output * w.stride - w.padding;
      for (int64_t k = 0; k < w.taps; ++k, x += w.dilation, sources += kPixels) {
        const bool exists = has_line && x >= 0 && x < w.input;
        *sources = exists ? conv.input + (start + x) * conv.patches.pixel_stride : conv.zeros;
        inside = inside && exists;
      }
    }
  }
  return inside;
}

// One vector of filters, on the channels from `begin` to `end` of every source.
FUSEE_INLINE void add_taps(Vec (&sums)[kPixels][1], const float* const* sources, int64_t taps,
                           int64_t begin, int64_t end, const float* weights) {
  for (int64_t tap = 0; tap < taps; ++tap, sources += kPixels) {
    const float* in[kPixels];
    FUSEE_UNROLL
    for (int p = 0; p < kPixels; ++p) in[p] = sources[p];
    for (int64_t c = begin; c != end; ++c, weights += kLanes) {
      const Vec weight = load(weights);
      FUSEE_UNROLL
      for (int p = 0; p < kPixels; ++p) accumulate(sums[p][0], broadcast(in[p][c]), weight);
    }
  }
}

// The input lies `shift` floats past the sources.
[[gnu::noinline]] void compute(const ThinConv& conv, int64_t pixel, int count, int64_t shift) {
  const auto& [d, h, w] = conv.patches.axes;
  const int64_t taps = d.taps * h.taps * w.taps, channels = conv.patches.channels;
  GemmBlock out{.c = conv.out, .c_stride = conv.groups * conv.filters, .epilogue = conv.epilogue};
  const float* weights = conv.weights;
  for (int64_t group = 0; group < conv.groups; ++group, shift += channels) {
    const int64_t end = (group + 1) * conv.filters;
    for (int64_t column = end - conv.filters; column < end; column += kLanes) {
      Vec sums[kPixels][1];
      FUSEE_UNROLL
      for (auto& sum : sums) sum[0] = zero();
      add_taps(sums, conv.sources, taps, shift, shift + channels, weights);
      weights += taps * channels * kLanes;
      out.columns = column + kLanes < end ? column + kLanes : end;
      if (count == kPixels) {
        apply_epilogue(out, sums, pixel, column);
      } else {
        float spilled[kPixels * kLanes];
        store_tile(sums, spilled, kLanes);
        apply_ragged_epilogue(out, spilled, pixel, count, column);
      }
    }
  }
}

void run(const ThinConv& conv, int64_t pixel, int64_t end) {
  const WindowAxis& w = conv.patches.axes[2];
  const int64_t step = w.stride * conv.patches.pixel_stride;
  while (pixel < end) {
    const int count = static_cast<int>(end - pixel < kPixels ? end - pixel : kPixels);
    bool inside = true;
    for (int p = 0; p < kPixels; ++p) {
      inside &= find_sources(conv, pixel + (p < count ? p : 0), conv.sources + p);
    }
    compute(conv, pixel, count, 0);
    // Further along the same line, and short of its padding, the sources only shift.
    const int64_t first = pixel, line_start = first - first % w.output;
    const auto shifts = [&](int64_t last) {
      const int64_t x = last - line_start;
      return last < end && x < w.output &&
             x * w.stride + (w.taps - 1) * w.dilation - w.padding < w.input;
    };
    for (pixel += count; inside && shifts(pixel + kPixels - 1); pixel += kPixels) {
      compute(conv, pixel, kPixels, (pixel - first) * step);
    }
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const ThinConvKernels& kernel_table<ThinConvKernels, FUSEE_TARGET::kIsa>() {
  static constexpr ThinConvKernels kTable{.lanes = FUSEE_TARGET::kLanes, .run = FUSEE_TARGET::run};
  return kTable;
}

}  // namespace fusee::detail::cpu
