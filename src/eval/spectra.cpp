// Eigenvalues and singular values. Reflections reduce the matrix to a real band, and shifted QR
// steps chase that to a diagonal. Vectors are rows, so that a rotation touches adjacent memory.

#include <limits>
#include <utility>

#include "eval/matrix.h"

namespace fusee::detail::eval {
namespace {

constexpr double epsilon = std::numeric_limits<double>::epsilon();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// A value takes two or three steps. Only NaN would take more than this.
constexpr int64_t most_steps_for_each_value = 60;

// The rotation that turns (a, b) into (length, 0).
struct Rotation {
  double length, c, s;

  Rotation(double a, double b)
      : length(std::hypot(a, b)),
        c(length == 0 ? 1 : a / length),
        s(length == 0 ? 0 : b / length) {}

  template <class T>
  void turn(T& a, T& b) const {
    const T first = c * a + s * b;
    b = c * b - s * a;
    a = first;
  }
  template <class T>
  void turn_rows(Matrix<T> vectors, int64_t a, int64_t b) const {
    for (int64_t i = 0; i < vectors.columns; ++i) turn(vectors[a][i], vectors[b][i]);
  }
};

// A diagonal, and the one above it.
struct Band {
  std::vector<double> d, e;

  explicit Band(int64_t n) : d(n), e(n) {}

  // Calls `step(first, last)` on the last block that is not yet diagonal, until there is none.
  // Gives whether that came about.
  template <class Step>
  bool diagonalise(Step step) {
    const auto splits = [&](int64_t k) {
      return std::abs(e[k]) <= epsilon * epsilon ||
             std::abs(e[k]) <= epsilon * (std::abs(d[k]) + std::abs(d[k + 1]));
    };
    int64_t steps = most_steps_for_each_value * std::ssize(d);
    for (int64_t last = std::ssize(d) - 1; last > 0;) {
      int64_t first = last;
      while (first > 0 && !splits(first - 1)) --first;
      if (first > 0) e[first - 1] = 0;
      if (first == last) {
        --last;
      } else if (steps-- == 0) {
        return false;
      } else {
        step(first, last);
      }
    }
    return true;
  }
};

// The eigenvalue of [[a, b], [b, c]] that is nearer to c.
double wilkinson_shift(double a, double b, double c) {
  const double half = (a - c) / 2;
  return b == 0 ? c : c - b * b / (half + std::copysign(std::hypot(half, b), half));
}

// Scales the largest element to 1, so that no square overflows. Gives the scale, or NaN.
template <class T>
double normalise(Matrix<T> a) {
  double largest = std::numeric_limits<double>::min();
  for (const T* x = a.data; x != a[a.rows]; ++x) {
    if (!std::isfinite(std::abs(*x))) return not_a_number;
    largest = std::max(largest, std::abs(*x));
  }
  for (T* x = a.data; x != a[a.rows]; ++x) *x /= largest;
  return largest;
}

// Multiplies c's columns from `first` on by I - tau v v* from the right; v[0] counts as 1.
template <class T>
void reflect_rows(const T* v, T tau, Matrix<T> c, int64_t first) {
  const int64_t rest = c.columns - first - 1;
  std::vector<T> conjugated(rest);
  for (int64_t j = 0; j < rest; ++j) conjugated[j] = conjugate(v[j + 1]);
  for (int64_t i = 0; i < c.rows; ++i) {
    T* row = c[i] + first;
    const T amount = tau * (row[0] + inner_product(row + 1, conjugated.data(), rest));
    row[0] -= amount;
    add_multiple(row + 1, -amount, conjugated.data(), rest);
  }
}

// Clears row k after column k + 1 from the right, and records that in `vectors`.
template <class T>
T clear_row(Matrix<T> a, int64_t k, Matrix<T> vectors) {
  const int64_t rest = a.rows - k - 1;
  T* v = a[k] + k + 1;
  for (int64_t j = 0; j < rest; ++j) v[j] = conjugate(v[j]);
  const T tau = make_reflector(v, 1, rest);
  reflect_rows(v, tau, a.part(k + 1, rest), k + 1);
  reflect_columns(v, 1, conjugate(tau), vectors.part(k + 1, rest), 0);
  return tau;
}

// Sorts the values into `out`'s first row, and each block of conjugated vectors along with them.
template <class T>
void finish(std::vector<double>& values, double scale, bool descending, Matrix<T> out) {
  const int64_t n = out.columns;
  for (int64_t i = 0; i < n; ++i) {
    const auto rest = values.begin() + i;
    const auto next =
        descending ? std::max_element(rest, values.end()) : std::min_element(rest, values.end());
    std::iter_swap(rest, next);
    out[0][i] = *rest * scale;
    for (int64_t block = 1; block < out.rows; block += n) {
      out.swap_rows(block + i, block + (next - values.begin()));
    }
  }
  for (T* x = out[1]; x != out[out.rows]; ++x) *x = conjugate(*x);
}

template <class T>
void tridiagonal_step(Band& band, int64_t first, int64_t last, Matrix<T> vectors) {
  auto& [d, e] = band;
  double lead = d[first] - wilkinson_shift(d[last - 1], e[last - 1], d[last]), bulge = e[first];
  for (int64_t k = first; k < last; ++k) {
    const Rotation rotation(lead, bulge);
    if (k > first) e[k - 1] = rotation.length;
    double below = e[k];
    rotation.turn(d[k], below), rotation.turn(e[k], d[k + 1]);
    rotation.turn(d[k], e[k]), rotation.turn(below, d[k + 1]);
    lead = e[k], bulge = 0;
    if (k + 1 < last) rotation.turn(bulge, e[k + 1]);
    rotation.turn_rows(vectors, k, k + 1);
  }
}

template <class T>
void bidiagonal_step(Band& band, int64_t first, int64_t last, Matrix<T> left, Matrix<T> right) {
  auto& [d, e] = band;
  // No bulge gets past a zero on the diagonal, but rotating its row away splits the block there.
  for (int64_t k = first; k < last; ++k) {
    if (std::abs(d[k]) > epsilon * epsilon) continue;
    double bulge = std::exchange(e[k], 0);
    for (int64_t j = k + 1; j <= last; ++j) {
      const Rotation rotation(d[j], bulge);
      d[j] = rotation.length, bulge = 0;
      if (j < last) rotation.turn(e[j], bulge);
      rotation.turn_rows(left, j, k);
    }
    return;
  }
  const double above = last - 1 > first ? e[last - 2] : 0;
  const double shift =
      wilkinson_shift(d[last - 1] * d[last - 1] + above * above, d[last - 1] * e[last - 1],
                      d[last] * d[last] + e[last - 1] * e[last - 1]);
  double lead = d[first] * d[first] - shift, bulge = d[first] * e[first];
  for (int64_t k = first; k < last; ++k) {
    const Rotation columns(lead, bulge);
    if (k > first) e[k - 1] = columns.length;
    double below = 0;
    columns.turn(d[k], e[k]), columns.turn(below, d[k + 1]);
    columns.turn_rows(right, k, k + 1);
    const Rotation rows(d[k], below);
    d[k] = rows.length;
    rows.turn(e[k], d[k + 1]);
    lead = e[k], bulge = 0;
    if (k + 1 < last) rows.turn(bulge, e[k + 1]);
    rows.turn_rows(left, k, k + 1);
  }
}

}  // namespace

template <class T>
void hermitian_eigenvectors(Matrix<T> a, Matrix<T> out) {
  const int64_t n = a.rows;
  const OwnedMatrix<T> work(n, n);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < i; ++j) work[i][j] = a[i][j], work[j][i] = conjugate(a[i][j]);
    work[i][i] = std::real(a[i][i]);
  }
  const double scale = normalise(work);
  if (std::isnan(scale)) return out.fill(not_a_number);
  const Matrix<T> vectors = out.part(1, n);
  vectors.set_identity();
  Band band(n);
  for (int64_t k = 0; k < n; ++k) {
    band.d[k] = std::real(work[k][k]);
    if (k + 1 == n) break;
    const T tau = clear_row(work, k, vectors);
    reflect_columns(work[k] + k + 1, 1, conjugate(tau), work.part(k + 1, n - k - 1), k + 1);
    band.e[k] = std::real(work[k][k + 1]);
  }
  const auto step = [&](int64_t first, int64_t last) {
    tridiagonal_step(band, first, last, vectors);
  };
  if (!band.diagonalise(step)) return out.fill(not_a_number);
  finish(band.d, scale, false, out);
}

template <class T>
void singular_vectors(Matrix<T> a, Matrix<T> out) {
  const int64_t n = a.rows;
  const OwnedMatrix<T> work(n, n);
  work.assign(a);
  const double scale = normalise(work);
  if (std::isnan(scale)) return out.fill(not_a_number);
  const Matrix<T> left = out.part(1, n), right = out.part(1 + n, n);
  left.set_identity();
  right.set_identity();
  Band band(n);
  for (int64_t k = 0; k < n; ++k) {
    const T tau = conjugate(make_reflector(work[k] + k, n, n - k));
    reflect_columns(work[k] + k, n, tau, work.part(k, n - k), k + 1);
    reflect_columns(work[k] + k, n, tau, left.part(k, n - k), 0);
    band.d[k] = std::real(work[k][k]);
    if (k + 1 == n) break;
    clear_row(work, k, right);
    band.e[k] = std::real(work[k][k + 1]);
  }
  const auto step = [&](int64_t first, int64_t last) {
    bidiagonal_step(band, first, last, left, right);
  };
  if (!band.diagonalise(step)) return out.fill(not_a_number);
  for (int64_t k = 0; k < n; ++k) {
    if (!std::signbit(band.d[k])) continue;
    band.d[k] = -band.d[k];
    for (T* x = right[k]; x != right[k + 1]; ++x) *x = -*x;
  }
  finish(band.d, scale, true, out);
}

template void hermitian_eigenvectors(Matrix<double>, Matrix<double>);
template void hermitian_eigenvectors(Matrix<Complex>, Matrix<Complex>);
template void singular_vectors(Matrix<double>, Matrix<double>);
template void singular_vectors(Matrix<Complex>, Matrix<Complex>);

}  // namespace fusee::detail::eval
