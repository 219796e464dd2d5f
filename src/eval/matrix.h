#pragma once

// What the routines of linear algebra share. They work on `double` or on `Complex`.

#include <cmath>
#include <vector>

#include "eval/conversion.h"
#include "ir/ops.h"

namespace fusee::detail::eval {

// Dense rows in someone else's memory.
template <class T>
struct Matrix {
  T* data;
  int64_t rows;
  int64_t columns;

  T* operator[](int64_t row) const { return data + row * columns; }
  Matrix part(int64_t first_row, int64_t count) const {
    return {(*this)[first_row], count, columns};
  }
  void assign(Matrix other) const { std::copy_n(other.data, rows * columns, data); }
  void fill(T value) const { std::fill_n(data, rows * columns, value); }
  void set_identity() const {
    fill(0);
    for (int64_t i = 0; i < std::min(rows, columns); ++i) (*this)[i][i] = 1;
  }
  void swap_rows(int64_t a, int64_t b) const {
    if (a != b) std::swap_ranges((*this)[a], (*this)[a + 1], (*this)[b]);
  }
};

template <class T>
class OwnedMatrix : public Matrix<T> {
 public:
  OwnedMatrix(int64_t height, int64_t width)
      : Matrix<T>{nullptr, height, width}, elements_(height * width) {
    this->data = elements_.data();
  }
  OwnedMatrix(const OwnedMatrix&) = delete;
  OwnedMatrix& operator=(const OwnedMatrix&) = delete;

 private:
  std::vector<T> elements_;
};

inline double conjugate(double x) { return x; }
inline Complex conjugate(Complex x) { return std::conj(x); }

// y += factor * x, where the two do not overlap. The fixed inner length lets GCC vectorise at -O2.
template <class T>
void add_multiple(T* __restrict y, T factor, const T* __restrict x, int64_t count) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
#pragma GCC unroll 4
    for (int lane = 0; lane < 4; ++lane) y[i + lane] += factor * x[i + lane];
  }
  for (; i < count; ++i) y[i] += factor * x[i];
}

// The sum of a * conjugate(b).
template <class T>
T inner_product(const T* a, const T* b, int64_t count) {
  T sums[4] = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
#pragma GCC unroll 4
    for (int lane = 0; lane < 4; ++lane) sums[lane] += a[i + lane] * conjugate(b[i + lane]);
  }
  for (; i < count; ++i) sums[0] += a[i] * conjugate(b[i]);
  return sums[0] + sums[1] + sums[2] + sums[3];
}

// Finds H = I - tau v v*, with v[0] = 1, whose adjoint turns x into (beta, 0, ...) with a real
// beta, by LAPACK's conventions. Leaves beta and the rest of v in x, and gives tau.
template <class T>
T make_reflector(T* x, int64_t step, int64_t count) {
  double rest = 0;
  for (int64_t i = 1; i < count; ++i) rest = std::hypot(rest, std::abs(x[i * step]));
  const T alpha = x[0];
  if (rest == 0 && std::imag(alpha) == 0) return 0;
  const double beta = -std::copysign(std::hypot(std::abs(alpha), rest), std::real(alpha));
  for (int64_t i = 1; i < count; ++i) x[i * step] /= alpha - beta;
  x[0] = beta;
  return (beta - alpha) / beta;
}

// Multiplies c's columns from `first` on by I - tau v v*, where v[0] counts as 1.
template <class T>
void reflect_columns(const T* v, int64_t step, T tau, Matrix<T> c, int64_t first) {
  const int64_t width = c.columns - first;
  if (tau == T(0) || width <= 0) return;
  std::vector<T> sums(c[0] + first, c[1]);
  for (int64_t i = 1; i < c.rows; ++i) {
    add_multiple(sums.data(), conjugate(v[i * step]), c[i] + first, width);
  }
  for (int64_t i = 0; i < c.rows; ++i) {
    add_multiple(c[i] + first, i == 0 ? -tau : -tau * v[i * step], sums.data(), width);
  }
}

// linalg.cpp. Any routine but `unswap`, on one matrix of each operand.
void run_routine(Routine routine, std::span<const Matrix<double>> operands, Matrix<double> out);

// spectra.cpp. Results are laid out as `Routine` says.
template <class T>
void hermitian_eigenvectors(Matrix<T> a, Matrix<T> out);
template <class T>
void singular_vectors(Matrix<T> a, Matrix<T> out);

}  // namespace fusee::detail::eval
