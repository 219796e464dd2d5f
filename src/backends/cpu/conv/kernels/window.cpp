#include "backends/cpu/conv/kernels/window.h"

#include "backends/cpu/simd/math.h"
#include "backends/cpu/simd/prefetch.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

enum class Kind { convolution, sum, max };

// ---- Any window: one position at a time, over the taps that lie inside the input.

struct Taps {
  int64_t x;
  int64_t origin;  // The input position of tap 0.
  int64_t first;
  int64_t last;
};

// `get` and `put` move `n` vectors of channels, starting at `channel`.
template <Kind kind, int n, class Get, class Put>
FUSEE_INLINE void one_position(const WindowRow& r, const Taps& taps, int64_t channel, Get get,
                               Put put) {
  Vecs<n> total = Vecs<n>{} + (kind == Kind::max ? -kInfinity : 0.0F);
  if (kind == Kind::convolution && r.epilogue.bias != nullptr)
    total = get(r.epilogue.bias + channel);
  // `max` drops NaN, so it is looked for apart, off the critical path.
  Vecs<n> nan{};
  for (int64_t l = 0; l < r.line_count; ++l) {
    const WindowLine line = r.lines[l];
    for (int64_t t = taps.first; t < taps.last; ++t) {
      const Vecs<n> x = get(line.in + (taps.origin + t * r.dilation) * r.input_stride + channel);
      if constexpr (kind == Kind::convolution) {
        total = fma(x, get(r.weights + (line.tap + t) * r.pixel_stride + channel), total);
      } else if constexpr (kind == Kind::sum) {
        total = total + x;
      } else {
        total = max(x, total);
        nan = select(is_nan(x), x, nan);
      }
    }
  }
  if constexpr (kind == Kind::max) total = select(is_nan(nan), nan, total);
  if constexpr (kind == Kind::convolution) {
    if (r.epilogue.residual != nullptr) {
      total = total + get(r.epilogue.residual + taps.x * r.epilogue.residual_stride + channel);
    }
    if (r.epilogue.clamp) total = min(r.epilogue.high, max(r.epilogue.low, total));
  }
  put(r.out + taps.x * r.pixel_stride + channel, total);
}

template <Kind kind>
void any_window(const WindowRow& row) {
  const WindowRow r = row;
  for (int64_t x = r.begin; x < r.end; ++x) {
    Taps taps{x, x * r.stride - r.before, 0, r.extent};
    if (taps.origin < 0) taps.first = (r.dilation - 1 - taps.origin) / r.dilation;
    if (taps.origin + (r.extent - 1) * r.dilation >= r.width) {
      taps.last = (r.width - taps.origin + r.dilation - 1) / r.dilation;
    }
    int64_t c = 0;
    for (; c + kInterleave * kLanes <= r.channels; c += kInterleave * kLanes) {
      one_position<kind, kInterleave>(
          r, taps, c, [](const float* p) { return load_pack<kInterleave>(p); },
          [](float* p, const Vecs<kInterleave>& v) { store(p, v); });
    }
    for (; c < r.channels; c += kLanes) {
      const int n = r.channels - c < kLanes ? static_cast<int>(r.channels - c) : kLanes;
      one_position<kind, 1>(
          r, taps, c, [n](const float* p) { return Vecs<1>{load_first(p, n)}; },
          [n](float* p, const Vecs<1>& v) { store_first(p, v.parts[0], n); });
    }
  }
}

// ---- One channel at unit stride: the lanes hold neighbouring positions.

template <int n>
void filter_positions(const WindowRow& r, int64_t x) {
  Vecs<n> total = Vecs<n>{} + (r.epilogue.bias != nullptr ? *r.epilogue.bias : 0.0F);
  for (int64_t l = 0; l < r.line_count; ++l) {
    const float *in = r.lines[l].in + x - r.before, *weights = r.weights + r.lines[l].tap;
    for (int64_t t = 0; t < r.extent; ++t, in += r.dilation) {
      total = fma(load_pack<n>(in), weights[t], total);
    }
  }
  if (r.epilogue.residual != nullptr) {
    float residual[n * kLanes];
    for (int i = 0; i < n * kLanes; ++i) {
      residual[i] = r.epilogue.residual[(x + i) * r.epilogue.residual_stride];
    }
    total = total + load_pack<n>(residual);
  }
  if (r.epilogue.clamp) total = min(r.epilogue.high, max(r.epilogue.low, total));
  store(r.out + x, total);
}

void one_channel(const WindowRow& row) {
  // The positions whose windows lie wholly inside the row.
  const int64_t inside_end = row.width + row.before - (row.extent - 1) * row.dilation;
  const int64_t first = row.begin < row.before ? row.before : row.begin;
  const int64_t end = row.end < inside_end ? row.end : inside_end;
  if (end - first < kLanes) return any_window<Kind::convolution>(row);
  int64_t x = first;
  for (; x + 8 * kLanes <= end; x += 8 * kLanes) filter_positions<8>(row, x);
  for (; x + 2 * kLanes <= end; x += 2 * kLanes) filter_positions<2>(row, x);
  for (; x < end; x += kLanes) filter_positions<1>(row, x + kLanes <= end ? x : end - kLanes);
  WindowRow left = row, right = row;
  left.end = first, right.begin = end;
  any_window<Kind::convolution>(left);
  any_window<Kind::convolution>(right);
}

// ---- Common extents: neighbouring positions share each load of the input.

constexpr int kPositions = kWindowPositions;

template <bool edge>
FUSEE_INLINE void finish_positions(const WindowRow& r, Vec (&totals)[kPositions], int64_t x,
                                   int64_t c, int count) {
  const int64_t step = r.pixel_stride;
  if (r.epilogue.residual != nullptr) [[unlikely]] {
    const float* residual = r.epilogue.residual + x * r.epilogue.residual_stride + c;
    FUSEE_UNROLL
    for (int p = 0; p < kPositions; ++p, residual += r.epilogue.residual_stride) {
      if (!edge || p < count) totals[p] = totals[p] + load(residual);
    }
  }
  if (r.epilogue.clamp) {
    const Vec low = broadcast(r.epilogue.low), high = broadcast(r.epilogue.high);
    FUSEE_UNROLL
    for (int p = 0; p < kPositions; ++p) totals[p] = min(high, max(low, totals[p]));
  }
  float* out = r.out + x * step + c;
  FUSEE_UNROLL
  for (int p = 0; p < kPositions; ++p, out += step) {
    if (!edge || p < count) store(out, totals[p]);
  }
}

// All the channels of `count` positions from `x`. Only an `edge` may reach outside the input.
template <int extent, int stride, bool edge>
[[gnu::noinline]] void positions(const WindowRow& r, int64_t x, int count) {
  constexpr int kSpan = (kPositions - 1) * stride + extent;
  const int64_t channels = r.channels, step = r.pixel_stride, in_step = r.input_stride;
  const int64_t origin = x * stride - r.before;
  uint32_t inside = 0;
  for (int i = 0; edge && i < kSpan; ++i) {
    if (origin + i >= 0 && origin + i < r.width) inside |= 1U << i;
  }
  for (int64_t next = 0; next < channels; next += kLanes) {
    // The last vector overlaps the one before it, in place of a remainder.
    const int64_t c = next + kLanes <= channels ? next : channels - kLanes;
    if (!r.cached) {
      // The loads below jump from position to position, which the processor cannot foresee. This
      // fetches, in order, what the next call needs of the rows that no earlier row has read.
      for (int64_t l = r.line_count > stride ? r.line_count - stride : 0; l < r.line_count; ++l) {
        const float* ahead = r.lines[l].in + (origin + kSpan) * in_step + c * kPositions * stride;
        FUSEE_UNROLL
        for (int i = 0; i < kPositions * stride * kLanes; i += 16) __builtin_prefetch(ahead + i);
      }
      FUSEE_UNROLL
      for (int i = 0; i < kPositions * kLanes; i += 16) {
        prefetch_to_write(r.out + (x + kPositions) * step + c * kPositions + i);
      }
    }
    Vec totals[kPositions];
    const Vec bias = r.epilogue.bias != nullptr ? load(r.epilogue.bias + c) : zero();
    FUSEE_UNROLL
    for (int p = 0; p < kPositions; ++p) totals[p] = bias;
    for (int64_t l = 0; l < r.line_count; ++l) {
      const float* filter = r.weights + r.lines[l].tap * step + c;
      Vec weights[extent];
      FUSEE_UNROLL
      for (int t = 0; t < extent; ++t, filter += step) weights[t] = load(filter);
      const float* in = r.lines[l].in + origin * in_step + c;
      FUSEE_UNROLL
      for (int i = 0; i < kSpan; ++i, in += in_step) {
        // Keeps the compiler from holding an offset for each load, more than there are registers.
        asm("" : "+r"(in));
        if (edge && (inside >> i & 1) == 0) [[unlikely]] {
          continue;
        }
        const Vec value = load(in);
        FUSEE_UNROLL
        for (int p = 0; p < kPositions; ++p) {
          const int t = i - p * stride;
          if (t >= 0 && t < extent) totals[p] = fma(value, weights[t], totals[p]);
        }
      }
    }
    finish_positions<edge>(r, totals, x, c, count);
  }
}

template <int extent, int stride>
void fixed_window(const WindowRow& r) {
  for (int64_t x = r.begin; x < r.end; x += kPositions) {
    const int count = r.end - x < kPositions ? static_cast<int>(r.end - x) : kPositions;
    const int64_t origin = x * stride - r.before;
    if (count == kPositions && origin >= 0 &&
        origin + (kPositions - 1) * stride + extent <= r.width) {
      positions<extent, stride, false>(r, x, count);
    } else {
      positions<extent, stride, true>(r, x, count);
    }
  }
}

// ---- Other extents, strides and dilations: neighbouring positions share each load of a weight.

// For `count` positions from `x`. Only an `edge` may reach outside the input.
template <bool edge>
[[gnu::noinline]] void any_positions(const WindowRow& r, int64_t x, int count) {
  const int64_t channels = r.channels, stride = r.stride, step = stride * r.input_stride;
  const int64_t origin = x * stride - r.before, span = (count - 1) * stride;
  const auto width = static_cast<uint64_t>(r.width);
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t c = next + kLanes <= channels ? next : channels - kLanes;
    Vec totals[kPositions];
    const Vec bias = r.epilogue.bias != nullptr ? load(r.epilogue.bias + c) : zero();
    FUSEE_UNROLL
    for (Vec& total : totals) total = bias;
    for (int64_t l = 0; l < r.line_count; ++l) {
      const float* filter = r.weights + r.lines[l].tap * r.pixel_stride + c;
      int64_t at = origin;
      for (int64_t t = 0; t < r.extent; ++t, at += r.dilation, filter += r.pixel_stride) {
        const Vec weight = load(filter);
        const float* in = r.lines[l].in + c;
        if (!edge || (count == kPositions && at >= 0 && at + span < r.width)) {
          in += at * r.input_stride;
          FUSEE_UNROLL
          for (int p = 0; p < kPositions; ++p)
            totals[p] = fma(load(in + p * step), weight, totals[p]);
          continue;
        }
        FUSEE_UNROLL
        for (int p = 0; p < kPositions; ++p) {
          if (p >= count || static_cast<uint64_t>(at + p * stride) >= width) continue;
          totals[p] = fma(load(in + (at * r.input_stride + p * step)), weight, totals[p]);
        }
      }
    }
    finish_positions<edge>(r, totals, x, c, count);
  }
}

void other_window(const WindowRow& r) {
  for (int64_t x = r.begin; x < r.end; x += kPositions) {
    const int count = r.end - x < kPositions ? static_cast<int>(r.end - x) : kPositions;
    const int64_t origin = x * r.stride - r.before;
    const bool inside =
        count == kPositions && origin >= 0 &&
        origin + (kPositions - 1) * r.stride + (r.extent - 1) * r.dilation < r.width;
    (inside ? any_positions<false> : any_positions<true>)(r, x, count);
  }
}

WindowKernel depthwise(const WindowRow& r) {
  if (r.pixel_stride == 1 && r.input_stride == 1 && r.stride == 1) return one_channel;
  if (r.dilation == 1 && r.channels >= kLanes && r.stride <= 2) {
    if (r.extent == 3) return r.stride == 1 ? fixed_window<3, 1> : fixed_window<3, 2>;
    if (r.extent == 5) return r.stride == 1 ? fixed_window<5, 1> : fixed_window<5, 2>;
    if (r.extent == 7) return r.stride == 1 ? fixed_window<7, 1> : fixed_window<7, 2>;
  }
  // A longer stride could overflow in a row that is too short to take a step.
  return r.channels >= kLanes && r.stride <= r.width ? other_window : any_window<Kind::convolution>;
}

constexpr WindowKernels kTable{depthwise, any_window<Kind::sum>, any_window<Kind::max>};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const WindowKernels& kernel_table<WindowKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
