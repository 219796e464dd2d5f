// Eigenvalues and singular values. Reflections reduce the matrix to a band, with one pass over it
// for each row, and the reference's QR steps chase the band to a diagonal.

#include <numeric>
#include <optional>

#include "backends/cpu/linalg/reflectors.h"
#include "backends/cpu/linalg/routines.h"
#include "eval/portable/band.h"

namespace fusee::detail::cpu {
namespace {

// Both are shares of the largest element, and well below float32's rounding. What is left of a
// matrix of low rank would otherwise shrink to subnormals.
constexpr double kTolerance = 0x1p-26;
constexpr double kNegligible = 0x1p-50;

// Scales the largest element to about 1, exactly. Gives the scale, or NaN.
double normalise(const PaddedMatrix& a) {
  float largest = 0;
  for (const float* x = a[0]; x != a[a.rows]; ++x) {
    if (!std::isfinite(*x)) return eval::not_a_number();
    largest = std::max(largest, std::abs(*x));
  }
  const double scale = largest == 0 ? 1 : std::ldexp(1.0, std::ilogb(largest)), inverse = 1 / scale;
  for (float* x = a[0]; x != a[a.rows]; ++x) *x = static_cast<float>(*x * inverse);
  return scale;
}

// The rows of Q^T, which take rotations in batches. Unless they are wanted, it does nothing.
class Vectors {
 public:
  Vectors(Isa isa, const Reflectors& reflectors, bool wanted)
      : passes_(kernels<ReflectionKernels>(isa)) {
    if (!wanted) return;
    reflectors.multiply(rows_.emplace(PaddedMatrix::identity(reflectors.vectors().columns)));
  }

  auto turner() {
    return [this](const eval::Rotation& r, int64_t a, int64_t b) {
      if (!rows_) return;
      pending_.push_back({static_cast<float>(r.c), static_cast<float>(r.s), static_cast<int32_t>(a),
                          static_cast<int32_t>(b)});
      if (pending_.size() == kBatch) flush(*rows_);
    };
  }

  // Writes them in an order, and negates those whose element of `signs` is negative.
  void write(float* out, const std::vector<int64_t>& order, const double* signs = nullptr) {
    if (!rows_) return;
    const PaddedMatrix& rows = *rows_;
    flush(rows);
    for (const int64_t i : order) {
      const float sign = signs != nullptr && std::signbit(signs[i]) ? -1 : 1;
      out = std::transform(rows[i], rows[i] + rows.columns, out, [=](float x) { return sign * x; });
    }
  }

 private:
  static constexpr size_t kBatch = 8192;

  void flush(const PaddedMatrix& rows) {
    passes_.rotate(rows, pending_.data(), std::ssize(pending_));
    pending_.clear();
  }

  const ReflectionKernels& passes_;
  std::optional<PaddedMatrix> rows_;
  std::vector<RowRotation> pending_;
};

struct Diagonals {
  std::vector<double> d, e;

  explicit Diagonals(int64_t n) : d(n), e(n) {}

  template <class Step>
  bool chase(Step step) {
    eval::Band band(d.data(), e.data(), std::ssize(d));
    band.tolerance = kTolerance;
    while (band.find_block()) step(band);
    return band.is_diagonal();
  }

  template <class Key>
  std::vector<int64_t> order_by(Key key) const {
    std::vector<int64_t> order(d.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t i) { return key(d[i]); });
    return order;
  }
};

// Reads the runs that hold the diagonal and what is right of it. A step's update, a -= x y^T + y
// x^T, is made in the pass that multiplies the matrix by the next step's reflector.
void tridiagonalise(const ReflectionKernels& passes, const PaddedMatrix& a, Reflectors& reflectors,
                    Diagonals& band) {
  const int64_t n = a.rows;
  const PaddedMatrix spare(3, n);
  float *y = spare[0], *sums = spare[1];
  const float* x = spare[2];
  for (int64_t k = 0; k < n; ++k) {
    const auto update = [&](int64_t i, const float* v) {
      return RowPass{a[i], PaddedMatrix::begin(i), a.end(), x[i], y, y[i], x, v, v[i], sums};
    };
    passes.update2_dot(update(k, x));
    band.d[k] = a[k][k];
    if (k + 1 == n) break;
    band.e[k] = reflectors.make(k, a[k], kNegligible).beta;
    float* v = reflectors.vectors()[k];
    std::fill_n(sums, a.end(), 0.0F);
    for (int64_t i = k + 1; i < n; ++i) {
      // The run with the diagonal holds both triangles, so its mirror image adds nothing.
      RowPass near = update(i, v), far = near;
      near.end = far.begin = near.begin + kRunUnit;
      sums[i] += passes.update2_dot(near) + passes.update2_dot_gather(far);
    }
    const float tau = reflectors.factor(k);
    const float excess = tau / 2 * passes.dot({.row = sums, .begin = 0, .end = a.end(), .v = v});
    for (int64_t i = k + 1; i < n; ++i) sums[i] = tau * (sums[i] - excess * v[i]);
    x = v;
    std::swap(y, sums);
  }
}

// While a row is in the cache it takes both of a step's reflections, and adds its share to the
// product of the next column with the matrix.
void bidiagonalise(const ReflectionKernels& passes, const PaddedMatrix& a, Reflectors& left,
                   Reflectors& right, Diagonals& band) {
  const int64_t n = a.rows, end = a.end();
  const PaddedMatrix spare(3, n);
  float *column = spare[0], *sums = spare[1], *amounts = spare[2];
  for (int64_t i = 0; i < n; ++i) {
    column[i] = a[i][0];
    if (i > 0) passes.update({.row = sums, .begin = 0, .end = end, .p = -column[i], .x = a[i]});
  }
  for (int64_t k = 0; k < n; ++k) {
    const Reflectors::Made made = left.make(k, column, kNegligible);
    band.d[k] = made.beta;
    if (k + 1 == n) break;
    amounts[k] = 0;
    for (int64_t j = k + 1; j < n; ++j) {
      amounts[j] = left.factor(k) * (a[k][j] + static_cast<float>(made.scale) * sums[j]);
      a[k][j] -= amounts[j];
    }
    band.e[k] = right.make(k, a[k], kNegligible).beta;
    const float *u = left.vectors()[k], *v = right.vectors()[k];
    std::fill_n(sums, end, 0.0F);
    for (int64_t i = k + 1; i < n; ++i) {
      RowPass pass{.row = a[i],
                   .begin = PaddedMatrix::begin(k + 1),
                   .end = end,
                   .p = u[i],
                   .x = amounts,
                   .v = v,
                   .sums = sums};
      pass.p = right.factor(k) * passes.update_dot(pass);
      column[i] = a[i][k + 1] - pass.p;
      pass.x = v;
      pass.w = i > k + 1 ? column[i] : 0;
      passes.update_gather(pass);
    }
  }
}

void fail(FloatMatrix out) {
  std::fill_n(out.data, out.rows * out.columns, static_cast<float>(eval::not_a_number()));
}

}  // namespace

void symmetric_spectrum(Isa isa, FloatMatrix a, FloatMatrix out, bool with_vectors) {
  const int64_t n = a.rows;
  const PaddedMatrix work(n, n);
  kernels<LinalgKernels>(isa).transpose(work, a);
  for (int64_t i = 0; i < n; ++i) std::copy_n(a.data + i * a.stride, i, work[i]);
  const double scale = normalise(work);
  if (std::isnan(scale)) return fail(out);
  Reflectors reflectors(isa, n - 1, n, 1);
  Diagonals band(n);
  tridiagonalise(kernels<ReflectionKernels>(isa), work, reflectors, band);
  Vectors vectors(isa, reflectors, with_vectors);
  if (!band.chase([&](const eval::Band& b) { b.tridiagonal_step(vectors.turner()); })) {
    return fail(out);
  }
  const std::vector<int64_t> order = band.order_by([](double value) { return value; });
  for (int64_t i = 0; i < n; ++i) out.data[i] = static_cast<float>(band.d[order[i]] * scale);
  vectors.write(out.data + n, order);
}

void singular_spectrum(Isa isa, FloatMatrix a, FloatMatrix out, bool with_vectors) {
  const int64_t n = a.rows;
  const PaddedMatrix work(n, n);
  for (int64_t i = 0; i < n; ++i) std::copy_n(a.data + i * a.stride, n, work[i]);
  const double scale = normalise(work);
  if (std::isnan(scale)) return fail(out);
  Reflectors from_left(isa, n, n, 0), from_right(isa, n - 1, n, 1);
  Diagonals band(n);
  bidiagonalise(kernels<ReflectionKernels>(isa), work, from_left, from_right, band);
  Vectors left(isa, from_left, with_vectors), right(isa, from_right, with_vectors);
  if (!band.chase([&](const eval::Band& b) { b.bidiagonal_step(left.turner(), right.turner()); })) {
    return fail(out);
  }
  const std::vector<int64_t> order = band.order_by([](double value) { return -std::abs(value); });
  for (int64_t i = 0; i < n; ++i)
    out.data[i] = static_cast<float>(std::abs(band.d[order[i]]) * scale);
  left.write(out.data + n, order);
  right.write(out.data + n + n * n, order, band.d.data());
}

}  // namespace fusee::detail::cpu
