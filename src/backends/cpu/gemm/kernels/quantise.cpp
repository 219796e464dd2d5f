#include "backends/cpu/gemm/kernels/quantise.h"

#include "backends/cpu/simd/integers.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kRun = 4 * kLanes, kHalf = kQuantiseRun / 2;
static_assert(kQuantiseRun % kRun == 0);

void mark_nans(const ByteScale& scale, const QuantiseRows& job) {
  for (int64_t row = 0; row < job.rows; ++row) {
    for (int64_t c = 0; c < job.channels; ++c) {
      if (__builtin_isnan(job.x[row * job.x_stride + c] *
                          scale.inverse_scales[c * scale.scale_step])) {
        job.bytes[row * job.byte_stride + c] = scale.nan;
      }
    }
  }
}

bool quantise(const ByteScale& byte_scale, const QuantiseRows& rows) {
  using Bytes = uint8_t __attribute__((vector_size(kRun)));
  // Copies cannot alias the stores.
  const ByteScale scale = byte_scale;
  const QuantiseRows job = rows;
  const Vec low = broadcast(scale.low), high = broadcast(scale.high);
  const IVec lowest = to_int(low);
  const Bytes offset = Bytes{} + static_cast<uint8_t>(scale.offset + static_cast<int>(scale.low));
  Vec total = zero();  // Of clamped values, so it is NaN only if one is.
  const auto quantise_run = [&](int64_t channel, const auto& read) {
    const float* inverses = scale.inverse_scales + channel * scale.scale_step;
    Vec clamped[4];
    IVec whole[4];
    FUSEE_UNROLL
    for (int v = 0; v < 4; ++v) {
      clamped[v] = min(high, max(low, read(v * kLanes) * load(inverses + v * kLanes)));
      whole[v] = to_int(clamped[v]) - lowest;
    }
    total = total + ((clamped[0] + clamped[1]) + (clamped[2] + clamped[3]));
    Bytes bytes;
    store_bytes(reinterpret_cast<uint8_t*>(&bytes), whole);
    return bytes + offset;
  };
  const int64_t whole_runs = job.channels / kRun * kRun;
  const int64_t end = job.fills_runs ? (job.channels + kHalf - 1) / kHalf * kHalf : job.channels;
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* x = job.x + row * job.x_stride;
    uint8_t* out = job.bytes + row * job.byte_stride;
    for (int64_t c = 0; c < whole_runs; c += kRun) {
      const Bytes bytes = quantise_run(c, [&](int at) { return load(x + c + at); });
      __builtin_memcpy(out + c, &bytes, kRun);
    }
    for (int64_t c = whole_runs; c < end; c += kRun) {
      const auto rest = static_cast<int>(job.channels - c);
      const Bytes bytes = quantise_run(c, [&](int at) {
        if (at + kLanes <= rest) return load(x + c + at);
        return at < rest ? load_first(x + c + at, rest - at) : zero();
      });
      if (job.fills_runs) {
        __builtin_memcpy(out + c, &bytes, kRun);
      } else {
        __builtin_memcpy(out + c, &bytes, rest);
      }
    }
  }
  if (!any(is_nan(total))) return false;
  mark_nans(scale, job);
  return true;
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const QuantiseKernels& kernel_table<QuantiseKernels, FUSEE_TARGET::kIsa>() {
  static constexpr QuantiseKernels kTable{.quantise = FUSEE_TARGET::quantise};
  return kTable;
}

}  // namespace fusee::detail::cpu
