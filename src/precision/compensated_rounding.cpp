#include "precision/compensated_rounding.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "core/checked.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

using Floats = float __attribute__((vector_size(16)));

// How alike the activations under neighbouring taps are taken to be.
constexpr float tap_likeness = 0.7F;
// What is added to each channel's sum of squares, as a share of their mean. It stands for all that
// the batches did not show.
constexpr float damping = 0.3F;

float dot(const float* a, const float* b, int64_t count) {
  Floats sums[4] = {};
  int64_t i = 0;
  for (; i + 16 <= count; i += 16) {
    for (int64_t part = 0; part < 4; ++part) {
      Floats x, y;
      std::memcpy(&x, a + i + 4 * part, sizeof x), std::memcpy(&y, b + i + 4 * part, sizeof y);
      sums[part] += x * y;
    }
  }
  const Floats all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  float sum = (all[0] + all[1]) + (all[2] + all[3]);
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// With errors e in its weights, a tap's results err by e' H e in all, where H holds the products of
// the quantised activations. If H = U U' with U upper triangular, that is the sum of the squares of
// U' e, whose element c depends only on the errors up to c. So channels are rounded in order, each
// to where it cancels its element.
class Compensation {
 public:
  Compensation(std::span<const float> input_scales, std::span<const float> products, int threads)
      : size_(std::ssize(input_scales)), matrix_(products.size()) {
    double mean = 0;
    for (int64_t c = 0; c < size_; ++c) {
      mean += double{products[c * size_ + c]} / input_scales[c] / input_scales[c] /
              static_cast<double>(size_);
    }
    for (int64_t i = 0; mean > 0 && i < size_; ++i) {
      for (int64_t j = i; j < size_; ++j) {
        at(i, j) =
            static_cast<float>(products[i * size_ + j] / mean / input_scales[i] / input_scales[j]);
      }
    }
    factorise(threads);
  }

  // What to add to a channel's weight, for the errors of those before it.
  float shift(int64_t channel, const float* errors) const {
    return -dot(&matrix_[channel * size_], errors, channel);
  }

 private:
  float& at(int64_t row, int64_t column) { return matrix_[row * size_ + column]; }

  // Cholesky's method, from the last column. U takes the place of the upper triangle, and its
  // columns, each divided by its diagonal, become the rows of the lower.
  void factorise(int threads) {
    constexpr int64_t rows_at_once = 64;
    ParallelRegion region(threads);
    for (int64_t j = size_; j-- > 0;) {
      const float* done = &at(j, j) + 1;
      const int64_t count = size_ - 1 - j;
      // In exact arithmetic the damping is always left.
      const float left = std::max(at(j, j) + damping - dot(done, done, count), damping);
      const float pivot = std::sqrt(left);
      region.for_each(ceil_div(j, rows_at_once), 0, [&](int64_t part, std::byte*) {
        for (int64_t i = part * rows_at_once; i < std::min(j, (part + 1) * rows_at_once); ++i) {
          at(i, j) = (at(i, j) - dot(&at(i, j) + 1, done, count)) / pivot;
          at(j, i) = at(i, j) / pivot;
        }
      });
    }
  }

  int64_t size_;
  std::vector<float> matrix_;
};

class Encoder {
 public:
  Encoder(const Tensor& filters, std::span<const float> input_scales,
          const Compensation& compensation)
      : weights_(filters.data<float>()),
        input_scales_(input_scales),
        channels_(std::ssize(input_scales)),
        taps_(filters.numel() / filters.shape()[0] / channels_),
        compensation_(compensation) {}

  float scale(int64_t filter) const {
    double peak = 0;
    for (int64_t c = 0; c < channels_; ++c) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        peak = std::max(peak, std::abs(folded(filter, c, tap)));
      }
    }
    return static_cast<float>(std::max(peak / 127, 0x1p-120));
  }

  // `errors` holds each channel's from the tap before, and then from this one.
  void round_tap(int64_t filter, int64_t tap, float scale, float* errors, int8_t* codes) const {
    for (int64_t c = 0; c < channels_; ++c) {
      const float carried = tap > 0 ? tap_likeness * errors[c] : 0;
      const float aim = static_cast<float>(folded(filter, c, tap) / scale) - carried;
      // In this order a NaN would become a bound too.
      const float wanted = std::min(127.0F, aim + compensation_.shift(c, errors));
      const float code = nearest(std::max(-127.0F, wanted));
      codes[index(filter, c, tap)] = static_cast<int8_t>(code);
      errors[c] = code - aim;
    }
  }

  int64_t taps() const { return taps_; }

 private:
  int64_t index(int64_t filter, int64_t channel, int64_t tap) const {
    return (filter * channels_ + channel) * taps_ + tap;
  }

  double folded(int64_t filter, int64_t channel, int64_t tap) const {
    return double{weights_[index(filter, channel, tap)]} * input_scales_[channel];
  }

  const float* weights_;
  std::span<const float> input_scales_;
  int64_t channels_;
  int64_t taps_;
  const Compensation& compensation_;
};

}  // namespace

std::optional<Codes> round_compensated(const Tensor& filters, std::span<const float> input_scales,
                                       std::span<const float> products, int threads) {
  const Compensation compensation(input_scales, products, threads);
  const Encoder encoder(filters, input_scales, compensation);
  Dims one_each = Dims::filled(filters.rank(), 1);
  one_each[0] = filters.shape()[0];
  const Tensor values = Tensor::empty(i8, filters.shape()), scales = Tensor::empty(f32, one_each);
  std::atomic<bool> fits = true;
  const auto encode_filter = [&](int64_t filter, std::byte* scratch) {
    const float scale = scales.data<float>()[filter] = encoder.scale(filter);
    if (!(scale < 0x1p100F)) fits = false;
    for (int64_t tap = 0; fits && tap < encoder.taps(); ++tap) {
      encoder.round_tap(filter, tap, scale, reinterpret_cast<float*>(scratch),
                        values.data<int8_t>());
    }
  };
  ParallelRegion(threads).for_each(one_each[0], std::ssize(input_scales) * 4, encode_filter);
  return fits ? std::optional(Codes{values, scales}) : std::nullopt;
}

}  // namespace fusee::detail
