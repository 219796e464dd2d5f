#include "backends/cpu/conv/kernels/winograd.h"

#include "backends/cpu/simd/vec.h"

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
      const float* in = taps + c * 9 * w.width + lane;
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

template <class F>
void transform_input(const WinogradSquare& square, const float* image, const float* zeros,
                     float* points) {
  constexpr int kN = F::kPoints;
  const WinogradSquare s = square;  // A copy cannot alias the stores.
  const float* pixels[kN][kN];
  for (int i = 0; i < kN; ++i) {
    for (int j = 0; j < kN; ++j) {
      const int64_t y = s.y + i;
      const int64_t x = s.x + j;
      const bool inside = y >= 0 && y < s.height && x >= 0 && x < s.width;
      pixels[i][j] = inside ? image + (y * s.width + x) * s.pixel_stride : zeros;
    }
  }
  for (int64_t channel = 0; channel < s.channels; channel += kLanes) {
    const int64_t c = vector_start(channel, s.channels);
    float* out = points + c;
    transform_square<kN, kN, F::input>([&](int i, int j) { return load(pixels[i][j] + c); },
                                       [&](int, int, Vec v) {
                                         store(out, v);
                                         out += s.point_stride;
                                       });
  }
}

// The transforms give each of a filter's sums an error of about 2^-20 of its largest sum in the
// square. That is too much for an output whose own terms are far smaller. The terms are not at
// hand, but a sum is no larger than their magnitudes together, so only a small sum can be at fault.
// A few sums are small by chance; small terms show as many, in one filter or across filters.
template <int M>
class AccuracyCheck {
 public:
  AccuracyCheck(int64_t rows, int64_t columns) : rows_(rows), columns_(columns) {}

  // Takes a vector of filters. Sums beyond the image's edge count only toward the largest.
  FUSEE_INLINE void add(const Vec (&sums)[M][M]) {
    Vec largest = zero();
    FUSEE_UNROLL
    for (int i = 0; i < M; ++i) {
      Vec in_line = abs(sums[i][0]);
      FUSEE_UNROLL
      for (int j = 1; j < M; ++j) in_line = max(in_line, abs(sums[i][j]));
      largest = max(largest, in_line);
    }
    const Vec one = broadcast(1), small = largest * broadcast(kSmall);
    Vec count = zero();
    FUSEE_UNROLL
    for (int i = 0; i < M; ++i) {
      if (i >= rows_) break;
      Vec least = largest, in_line = zero();
      FUSEE_UNROLL
      for (int j = 0; j < M; ++j) {
        if (j >= columns_) break;
        least = min(least, abs(sums[i][j]));
        in_line = in_line + select(abs(sums[i][j]) < small, one, zero());
      }
      count = count + in_line;
      lines_ |= static_cast<int>(any(least < largest * broadcast(kNoise))) << i;
    }
    // A NaN spreads over the square, and an infinity turns into one. Every point reaches a corner.
    const Vec corners = (sums[0][0] + sums[0][M - 1]) + (sums[M - 1][0] + sums[M - 1][M - 1]);
    if (any(is_nan(corners * zero()) | (count >= broadcast(kMany)))) lines_ = kAllLines;
    majority_ = majority_ + select(count > zero(), one, -one);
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
  int lines_ = 0;
  Vec majority_ = zero();  // filters that have a small sum, less those that have none
};

template <class F>
void transform_output(const WinogradSquare& square, const float* points,
                      const RegisterEpilogue& epilogue, float* image, int64_t group,
                      uint8_t* inaccurate) {
  constexpr int kM = F::kOutputs;
  const WinogradSquare s = square;
  const RegisterEpilogue f = epilogue;
  const int64_t rows = s.height - s.y < kM ? s.height - s.y : kM;
  const int64_t columns = s.width - s.x < kM ? s.width - s.x : kM;
  const Vec low = broadcast(f.clamp ? f.low : -__builtin_inff());
  const Vec high = broadcast(f.clamp ? f.high : __builtin_inff());
  for (int64_t channel = 0; channel < s.channels;) {
    AccuracyCheck<kM> check(rows, columns);
    for (const int64_t end = channel + group; channel < end && channel < s.channels;
         channel += kLanes) {
      const int64_t c = vector_start(channel, s.channels);
      Vec sums[kM][kM];
      transform_square<F::kPoints, kM, F::output>(
          [&](int i, int j) { return load(points + (i * F::kPoints + j) * s.point_stride + c); },
          [&](int i, int j, Vec y) { sums[i][j] = y; });
      check.add(sums);
      const Vec bias = f.bias != nullptr ? load(f.bias + c) : zero();
      for (int i = 0; i < rows; ++i) {
        int64_t pixel = (s.y + i) * s.width + s.x;
        for (int j = 0; j < columns; ++j, ++pixel) {
          Vec y = sums[i][j] + bias;
          if (f.residual != nullptr) y = y + load(f.residual + pixel * f.residual_stride + c);
          store(image + pixel * s.pixel_stride + c, min(high, max(low, y)));
        }
      }
    }
    *inaccurate++ = check.inaccurate_lines();
  }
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
