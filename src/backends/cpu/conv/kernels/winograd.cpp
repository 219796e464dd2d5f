#include "backends/cpu/conv/kernels/winograd.h"

#include "backends/cpu/simd/prefetch.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

// The transforms along one axis, for two outputs: polynomials evaluated at 0, 1, -1 and infinity.
struct Two {
  static constexpr int kOutputs = 2;
  static constexpr int kPoints = 4;

  FUSEE_INLINE static void weights(const Vec (&g)[3], Vec (&u)[4]) {
    const Vec half = broadcast(0.5F);
    u[0] = g[0];
    u[1] = (g[0] + g[2] + g[1]) * half;
    u[2] = (g[0] + g[2] - g[1]) * half;
    u[3] = g[2];
  }
  FUSEE_INLINE static void input(const Vec (&d)[4], Vec (&v)[4]) {
    v[0] = d[0] - d[2];
    v[1] = d[2] + d[1];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }
  FUSEE_INLINE static void output(const Vec (&m)[4], Vec (&y)[2]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

// For four outputs: at 0, a, -a, b, -b and infinity. With a * b near 1 the rounding error is a
// fraction of that of the textbook's 1 and 2, and these values' powers are exact floats.
struct Four {
  static constexpr int kOutputs = 4;
  static constexpr int kPoints = 6;
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kAA = kA * kA;
  static constexpr float kBB = kB * kB;
  // The product of a point's distances from the others.
  static constexpr float kAtZero = kAA * kBB;
  static constexpr float kAtA = 2 * kAA * (kAA - kBB);
  static constexpr float kAtB = 2 * kBB * (kBB - kAA);

  FUSEE_INLINE static void weights(const Vec (&g)[3], Vec (&u)[6]) {
    const Vec even_a = fma(broadcast(kAA), g[2], g[0]);
    const Vec even_b = fma(broadcast(kBB), g[2], g[0]);
    u[0] = g[0] * broadcast(1 / kAtZero);
    u[1] = fma(broadcast(kA), g[1], even_a) * broadcast(1 / kAtA);
    u[2] = fnma(broadcast(kA), g[1], even_a) * broadcast(1 / kAtA);
    u[3] = fma(broadcast(kB), g[1], even_b) * broadcast(1 / kAtB);
    u[4] = fnma(broadcast(kB), g[1], even_b) * broadcast(1 / kAtB);
    u[5] = g[2];
  }
  FUSEE_INLINE static void input(const Vec (&d)[6], Vec (&v)[6]) {
    const Vec even_a = fnma(broadcast(kBB), d[2], d[4]);
    const Vec odd_a = fnma(broadcast(kBB), d[1], d[3]);
    const Vec even_b = fnma(broadcast(kAA), d[2], d[4]);
    const Vec odd_b = fnma(broadcast(kAA), d[1], d[3]);
    v[0] = fnma(broadcast(kAA), fnma(broadcast(kBB), d[0], d[2]), even_a);
    v[1] = fma(broadcast(kA), odd_a, even_a);
    v[2] = fnma(broadcast(kA), odd_a, even_a);
    v[3] = fma(broadcast(kB), odd_b, even_b);
    v[4] = fnma(broadcast(kB), odd_b, even_b);
    v[5] = fnma(broadcast(kAA), odd_a, fnma(broadcast(kBB), d[3], d[5]));
  }
  FUSEE_INLINE static void output(const Vec (&m)[6], Vec (&y)[4]) {
    const Vec even_a = m[1] + m[2];
    const Vec odd_a = (m[1] - m[2]) * broadcast(kA);
    const Vec even_b = m[3] + m[4];
    const Vec odd_b = (m[3] - m[4]) * broadcast(kB);
    y[0] = m[0] + even_a + even_b;
    y[1] = odd_a + odd_b;
    y[2] = fma(broadcast(kAA), even_a, broadcast(kBB) * even_b);
    y[3] = fma(broadcast(kAA), odd_a, fma(broadcast(kBB), odd_b, m[5]));
  }
};

// Applies a transform of one axis down the columns of a square and then along its rows.
template <int In, int Out, void (*transform)(const Vec (&)[In], Vec (&)[Out]), class Read,
          class Write>
FUSEE_INLINE void transform_square(Read read, Write write) {
  Vec halfway[Out][In];
  FUSEE_UNROLL
  for (int j = 0; j < In; ++j) {
    Vec column[In];
    Vec result[Out];
    FUSEE_UNROLL
    for (int i = 0; i < In; ++i) column[i] = read(i, j);
    transform(column, result);
    FUSEE_UNROLL
    for (int i = 0; i < Out; ++i) halfway[i][j] = result[i];
  }
  FUSEE_UNROLL
  for (int i = 0; i < Out; ++i) {
    Vec result[Out];
    transform(halfway[i], result);
    FUSEE_UNROLL
    for (int j = 0; j < Out; ++j) write(i, j, result[j]);
  }
}

template <class F>
void transform_weights(const WinogradWeights& w, const float* taps, float* points) {
  for (int64_t c = 0; c < w.channels; ++c) {
    for (int64_t lane = 0; lane < w.width; lane += kLanes) {
      const float* in = taps + c * w.channel_stride + lane;
      float* out = points + c * w.width + lane;
      transform_square<3, F::kPoints, F::weights>(
          [&](int i, int j) { return load(in + (i * 3 + j) * w.width); },
          [&](int i, int j, Vec u) { store(out + (i * F::kPoints + j) * w.point_stride, u); });
    }
  }
}

// The last vector of channels overlaps the one before it, so none is partial.
FUSEE_INLINE int64_t vector_start(int64_t channel, int64_t channels) {
  return channel + kLanes <= channels ? channel : channels - kLanes;
}

// `find(i, j)` gives the address of a pixel.
template <class F, class Find>
FUSEE_INLINE void transform_channels(int64_t channels, int64_t point_stride, float* points,
                                     Find find) {
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    const int64_t c = vector_start(channel, channels);
    float* out = points + c;
    transform_square<F::kPoints, F::kPoints, F::input>(
        [&](int i, int j) { return load(find(i, j) + c); },
        [&](int, int, Vec v) {
          store(out, v);
          out += point_stride;
          asm("" : "+r"(out));  // Or GCC keeps an offset for each point, in memory.
        });
  }
}

template <class F>
void transform_input(const WinogradSquare& s, const float* image, const float* zeros,
                     float* points) {
  constexpr int kN = F::kPoints;
  if (s.y >= 0 && s.x >= 0 && s.y + (kN - 1) * s.y_step < s.height &&
      s.x + (kN - 1) * s.x_step < s.width) {
    const int64_t down = s.y_step * s.width * s.pixel_stride, across = s.x_step * s.pixel_stride;
    const float* top = image + (s.y * s.width + s.x) * s.pixel_stride;
    // The pixels are read down each column in turn.
    transform_channels<F>(s.channels, s.point_stride, points, [=, at = top](int i, int j) mutable {
      at = i == 0 ? top + j * across : at + down;
      asm("" : "+r"(at));
      return at;
    });
    return;
  }
  const float* pixels[kN][kN];
  for (int i = 0; i < kN; ++i) {
    for (int j = 0; j < kN; ++j) {
      const int64_t y = s.y + i * s.y_step;
      const int64_t x = s.x + j * s.x_step;
      const bool inside = y >= 0 && y < s.height && x >= 0 && x < s.width;
      pixels[i][j] = inside ? image + (y * s.width + x) * s.pixel_stride : zeros;
    }
  }
  transform_channels<F>(s.channels, s.point_stride, points,
                        [&](int i, int j) { return pixels[i][j]; });
}

// The transforms give each of a filter's sums an error of about 2^-20 of its largest sum in the
// square. That is too much for an output whose own terms are far smaller. The terms are not at
// hand, but a sum is no larger than their magnitudes together, so only a small sum can be at fault.
// A few sums are small by chance; small terms show as many, in one filter or across filters.
template <int M>
class AccuracyCheck {
 public:
  // The arrays lie apart, so that the other members can stay in registers.
  AccuracyCheck(int64_t rows, int64_t columns, Vec (&sizes)[M][M], Vec (&least)[M])
      : rows_(rows), columns_(columns), sizes_(sizes), least_(least) {}

  // Takes the lines of a vector of filters in order. Sums beyond the image's edge count only toward
  // the largest.
  FUSEE_INLINE void add_line(int line, const Vec (&sums)[M]) {
    Vec in_line = abs(sums[0]), least = in_line;
    FUSEE_UNROLL
    for (int j = 0; j < M; ++j) {
      const Vec size = sizes_[line][j] = abs(sums[j]);
      if (j > 0) in_line = max(in_line, size);
      if (j > 0 && j < columns_) least = min(least, size);
    }
    least_[line] = least;
    largest_ = max(largest_, in_line);
    // A NaN spreads over the square, and an infinity turns into one. Every point reaches an end.
    ends_ = ends_ + (sums[0] + sums[M - 1]);
  }

  FUSEE_INLINE void end_vector() {
    const Vec small = largest_ * broadcast(kSmall), noise = largest_ * broadcast(kNoise);
    // Counting signs spares the units that multiply, which comparisons would need.
    IVec minus_count = broadcast_int(0);
    Vec least = largest_;
    for (int i = 0; i < rows_; ++i) {
      least = min(least, least_[i]);
      FUSEE_UNROLL
      for (int j = 0; j < M; ++j) {
        if (j < columns_) minus_count = minus_count + shift_right<31>(bits(sizes_[i][j] - small));
      }
    }
    const Vec count = -to_float(minus_count);
    const Mask spoilt = is_nan(ends_ * zero()) | (count >= broadcast(kMany));
    if (any(spoilt | (least < noise))) [[unlikely]] {
      for (int i = 0; i < rows_; ++i) lines_ |= static_cast<int>(any(least_[i] < noise)) << i;
      if (any(spoilt)) lines_ = kAllLines;
    }
    majority_ = majority_ + (min(count, broadcast(1)) - broadcast(0.5F));
    largest_ = ends_ = zero();
  }

  FUSEE_INLINE uint8_t inaccurate_lines() const {
    return reduce_sum(majority_) > 0 ? kAllLines : lines_;
  }

 private:
  // As shares of the largest sum. One below `kNoise` may be nothing but error.
  static constexpr float kSmall = 0x1p-7F;
  static constexpr float kNoise = 0x1p-16F;
  // One pixel lies outside at least 7 windows of 16, and unless it lies in them all, 2 of 4.
  static constexpr float kMany = M == 4 ? 6 : 2;
  static constexpr int kAllLines = (1 << M) - 1;

  int64_t rows_;
  int64_t columns_;
  Vec (&sizes_)[M][M];
  Vec (&least_)[M];  // in each line
  Vec largest_ = zero();
  Vec ends_ = zero();
  int lines_ = 0;
  Vec majority_ = zero();  // half the filters that have a small sum, less half the others
};

// `rows` and `columns` of the square lie inside the image. The loops over its columns and lines are
// not unrolled, or GCC would mix their work and spill most of it.
template <class F>
FUSEE_INLINE void write_square(const WinogradSquare& s, int64_t rows, int64_t columns,
                               const float* points, const RegisterEpilogue& f, float* image,
                               int64_t group, uint8_t* inaccurate) {
  constexpr int kM = F::kOutputs, kN = F::kPoints;
  const int64_t corner = s.y * s.width + s.x, down = s.y_step * s.width;
  const int64_t across = s.x_step * s.pixel_stride, line_of_points = kN * s.point_stride;
  const Vec low = broadcast(f.clamp ? f.low : -__builtin_inff());
  const Vec high = broadcast(f.clamp ? f.high : __builtin_inff());
  Vec halfway[kM][kN], sizes[kM][kM], least[kM];
  for (int64_t channel = 0; channel < s.channels;) {
    AccuracyCheck<kM> check(rows, columns, sizes, least);
    for (const int64_t end = channel + group; channel < end && channel < s.channels;
         channel += kLanes) {
      const int64_t c = vector_start(channel, s.channels);
      Vec sums[kM];
#pragma GCC unroll 1
      for (int j = 0; j < kN; ++j) {
        Vec column[kN];
        FUSEE_UNROLL
        for (int i = 0; i < kN; ++i)
          column[i] = load(points + c + j * s.point_stride + i * line_of_points);
        F::output(column, sums);
        FUSEE_UNROLL
        for (int i = 0; i < kM; ++i) halfway[i][j] = sums[i];
      }
      const Vec bias = f.bias != nullptr ? load(f.bias + c) : zero();
#pragma GCC unroll 1
      for (int i = 0; i < kM; ++i) {
        F::output(halfway[i], sums);
        check.add_line(i, sums);
        if (i >= rows) continue;
        const int64_t pixel = corner + i * down;
        FUSEE_UNROLL
        for (Vec& sum : sums) sum = sum + bias;
        if (f.residual != nullptr) {
          FUSEE_UNROLL
          for (int j = 0; j < kM; ++j) {
            if (j < columns)
              sums[j] = sums[j] + load(f.residual + (pixel + j * s.x_step) * f.residual_stride + c);
          }
        }
        float* out = image + pixel * s.pixel_stride + c;
        if (c % kLine == 0) {
          FUSEE_UNROLL
          for (int j = 0; j < kM; ++j) prefetch_to_write(out + j * across + s.ahead);
        }
        FUSEE_UNROLL
        for (int j = 0; j < kM; ++j) {
          if (j < columns) store(out + j * across, min(high, max(low, sums[j])));
        }
      }
      check.end_vector();
    }
    *inaccurate++ = check.inaccurate_lines();
  }
}

template <class F>
void transform_output(const WinogradSquare& s, const float* points,
                      const RegisterEpilogue& epilogue, float* image, int64_t group,
                      uint8_t* inaccurate) {
  constexpr int kM = F::kOutputs;
  if (s.y + (kM - 1) * s.y_step < s.height && s.x + (kM - 1) * s.x_step < s.width) {
    return write_square<F>(s, kM, kM, points, epilogue, image, group, inaccurate);
  }
  const auto inside = [](int64_t pixels, int64_t step) {
    int64_t count = 1;
    while (count < kM && count * step < pixels) ++count;
    return count;
  };
  write_square<F>(s, inside(s.height - s.y, s.y_step), inside(s.width - s.x, s.x_step), points,
                  epilogue, image, group, inaccurate);
}

template <class F>
constexpr WinogradTransforms kTransforms{
    .weights = transform_weights<F>, .input = transform_input<F>, .output = transform_output<F>};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const WinogradKernels& kernel_table<WinogradKernels, FUSEE_TARGET::kIsa>() {
  using namespace FUSEE_TARGET;
  static constexpr WinogradKernels kTable{.two = kTransforms<Two>, .four = kTransforms<Four>};
  return kTable;
}

}  // namespace fusee::detail::cpu
