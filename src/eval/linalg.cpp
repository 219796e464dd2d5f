#include <numeric>

#include "eval/eval.h"
#include "eval/families.h"
#include "eval/matrix.h"

namespace fusee::detail::eval {
namespace {

template <class T>
void cholesky(Matrix<T> a, Matrix<T> out) {
  out.fill(0);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < i; ++j) {
      out[i][j] = (a[i][j] - inner_product(out[i], out[j], j)) / out[j][j];
    }
    const double pivot = std::real(a[i][i] - inner_product(out[i], out[i], i));
    out[i][i] = pivot > 0 ? std::sqrt(pivot) : pivot;
    if (!(pivot > 0)) return;
  }
}

template <class T>
void lu(Matrix<T> a, T* swaps) {
  const auto weight = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
  for (int64_t k = 0; k < std::min(a.rows, a.columns); ++k) {
    int64_t best = k;
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (weight(a[i][k]) > weight(a[best][k])) best = i;
    }
    swaps[k] = static_cast<double>(best);
    a.swap_rows(k, best);
    if (a[k][k] == T(0)) continue;
    for (int64_t i = k + 1; i < a.rows; ++i) {
      a[i][k] /= a[k][k];
      add_multiple(a[i] + k + 1, -a[i][k], a[k] + k + 1, a.columns - k - 1);
    }
  }
}

template <class T>
void solve_lower(Matrix<T> a, Matrix<T> x) {
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < i; ++j) add_multiple(x[i], -a[i][j], x[j], x.columns);
    for (int64_t j = 0; j < x.columns; ++j) x[i][j] /= a[i][i];
  }
}

template <class T>
void qr(Matrix<T> a, T* factors) {
  for (int64_t k = 0; k < std::min(a.rows, a.columns); ++k) {
    factors[k] = make_reflector(a[k] + k, a.columns, a.rows - k);
    reflect_columns(a[k] + k, a.columns, conjugate(factors[k]), a.part(k, a.rows - k), k + 1);
  }
}

template <class T>
void multiply(Matrix<T> a, Matrix<T> b, Matrix<T> out) {
  out.fill(0);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t k = 0; k < a.columns; ++k) add_multiple(out[i], a[i][k], b[k], b.columns);
  }
}

// Halves the matrix until Taylor's series is exact to a double's last bit, and squares the sum.
template <class T>
void exponential(Matrix<T> a, Matrix<T> out) {
  constexpr int terms = 18;
  const int64_t n = a.rows;
  double norm = 0;
  for (int64_t i = 0; i < n; ++i) {
    const double sum =
        std::accumulate(a[i], a[i + 1], 0.0, [](double total, T x) { return total + std::abs(x); });
    if (!std::isfinite(sum)) return out.fill(std::numeric_limits<double>::quiet_NaN());
    norm = std::max(norm, sum);
  }
  const int halvings = norm < 1 ? 0 : std::ilogb(norm) + 1;
  const OwnedMatrix<T> product(n, n);
  out.set_identity();
  for (int term = terms; term > 0; --term) {
    multiply(a, out, product);
    out.set_identity();
    add_multiple(out.data, T(std::ldexp(1.0, -halvings) / term), product.data, n * n);
  }
  for (int i = 0; i < halvings; ++i) {
    multiply(out, out, product);
    out.assign(product);
  }
}

template <class T>
void run(Routine routine, std::span<const Matrix<T>> operands, Matrix<T> out) {
  const Matrix<T> a = operands[0];
  switch (routine) {
    case Routine::cholesky:
      return cholesky(a, out);
    case Routine::lu:
    case Routine::qr:
      out.fill(0);
      out.part(0, a.rows).assign(a);
      return (routine == Routine::lu ? lu<T> : qr<T>)(out.part(0, a.rows), out[a.rows]);
    case Routine::solve_lower:
      out.assign(operands[1]);
      return solve_lower(a, out);
    case Routine::reflect:
      out.assign(operands[2]);
      for (int64_t k = a.columns; k-- > 0;) {
        reflect_columns(a[k] + k, a.columns, operands[1][0][k], out.part(k, a.rows - k), 0);
      }
      return;
    case Routine::eigh:
      return hermitian_eigenvectors(a, out);
    case Routine::svd:
      return singular_vectors(a, out);
    default:
      return exponential(a, out);
  }
}

Tensor unswap(const Call& call) {
  const Tensor swaps = call.operands[0].dense();
  Tensor out = call.empty_result();
  const int64_t n = call.shape.back();
  for (int64_t first = 0, count = out.numel(); first < count; first += n) {
    int64_t* order = out.data<int64_t>() + first;
    std::iota(order, order + n, int64_t{0});
    for (int64_t i = 0; i < n; ++i) {
      const int64_t other = swaps.data<int64_t>()[first + i];
      if (other < 0 || other >= n) refuse_index(other, n, call.origin);
      std::swap(order[i], order[other]);
    }
  }
  return out;
}

template <class T>
void run_batch(Routine routine, std::span<const Tensor> operands, const Tensor& out) {
  const auto matrix = [](const Tensor& x, int64_t index) {
    const int64_t rows = x.shape()[x.rank() - 2], columns = x.shape().back();
    return Matrix<T>{x.data<T>() + index * rows * columns, rows, columns};
  };
  const int64_t count = out.numel() / matrix(out, 0).rows / matrix(out, 0).columns;
  std::vector<Matrix<T>> matrices(operands.size());
  for (int64_t index = 0; index < count; ++index) {
    for (size_t i = 0; i < operands.size(); ++i) matrices[i] = matrix(operands[i], index);
    run<T>(routine, matrices, matrix(out, index));
  }
}

}  // namespace

void run_routine(Routine routine, std::span<const Matrix<double>> operands, Matrix<double> out) {
  run(routine, operands, out);
}

Tensor compute(const op::Linalg& op, const Call& call) {
  if (call.shape.product() == 0) return call.empty_result();
  if (op.routine == Routine::unswap) return unswap(call);
  std::vector<Tensor> operands;
  for (const Tensor& operand : call.operands) operands.push_back(widened(operand));
  const Tensor out = Tensor::empty(wide_dtype(call.dtype), call.shape);
  (is_complex(call.dtype) ? run_batch<Complex> : run_batch<double>)(op.routine, operands, out);
  return converted(out, call.dtype);
}

}  // namespace fusee::detail::eval
