// Halves the matrix until its norm is below 1, where Taylor's series to the 11th power is exact in
// float32, and squares the sum as often. Paterson and Stockmeyer's scheme sums it in five products.

#include <cmath>
#include <limits>

#include "backends/cpu/linalg/padded_matrix.h"
#include "backends/cpu/linalg/routines.h"

namespace fusee::detail::cpu {
namespace {

class Products {
 public:
  Products(Isa isa, int64_t n) : family_(kernels<LinalgKernels>(isa)), negated_(n, n) {}

  PaddedMatrix operator()(const PaddedMatrix& a, const PaddedMatrix& b) const {
    PaddedMatrix product(a.rows, a.rows);
    std::transform(a[0], a[a.rows], negated_[0], std::negate());
    family_.subtract_product(product, negated_, b);
    return product;
  }

 private:
  const LinalgKernels& family_;
  PaddedMatrix negated_;
};

// The largest sum of a row's magnitudes, or NaN.
double norm_of(FloatMatrix a) {
  double norm = 0;
  for (int64_t i = 0; i < a.rows; ++i) {
    double sum = 0;
    for (int64_t j = 0; j < a.columns; ++j) sum += std::abs(a.data[i * a.stride + j]);
    if (!std::isfinite(sum)) return std::numeric_limits<double>::quiet_NaN();
    norm = std::max(norm, sum);
  }
  return norm;
}

}  // namespace

void exponential(Isa isa, FloatMatrix a, FloatMatrix out) {
  const int64_t n = a.rows;
  const double norm = norm_of(a);
  if (std::isnan(norm)) {
    std::fill_n(out.data, n * n, static_cast<float>(norm));
    return;
  }
  const int halvings = norm < 1 ? 0 : std::ilogb(norm) + 1;
  const PaddedMatrix x(n, n);
  for (int64_t i = 0; i < n; ++i) {
    std::transform(a.data + i * a.stride, a.data + i * a.stride + n, x[i],
                   [scale = std::ldexp(1.0, -halvings)](float value) { return value * scale; });
  }
  const Products times(isa, n);
  const PaddedMatrix square = times(x, x), cube = times(square, x), fourth = times(square, square);
  PaddedMatrix sum(n, n);
  for (int power = 8; power >= 0; power -= 4) {
    const auto term = [&](int k) { return static_cast<float>(1 / std::tgamma(power + k + 1)); };
    const float first = term(1), second = term(2), third = term(3);
    for (int64_t i = 0; i < n * x.stride; ++i) {
      sum.data[i] += third * cube.data[i] + second * square.data[i] + first * x.data[i];
    }
    if (power == 0) break;
    for (int64_t i = 0; i < n; ++i) sum[i][i] += term(0);
    sum = times(sum, fourth);
  }
  // The sum lacks the identity, beside which its small elements would lose their digits:
  // (I + s)^2 = I + (2 s + s^2). Once an element of the diagonal decays, the reverse is true.
  const auto decays = [&] {
    for (int64_t i = 0; i < n; ++i) {
      if (sum[i][i] < -0.5F) return true;
    }
    return false;
  };
  int left = halvings;
  for (; left > 0 && !decays(); --left) {
    const PaddedMatrix squared = times(sum, sum);
    for (int64_t i = 0; i < n * x.stride; ++i) sum.data[i] = 2 * sum.data[i] + squared.data[i];
  }
  for (int64_t i = 0; i < n; ++i) sum[i][i] += 1;
  for (; left > 0; --left) sum = times(sum, sum);
  for (int64_t i = 0; i < n; ++i) std::copy_n(sum[i], n, out.data + i * out.stride);
}

}  // namespace fusee::detail::cpu
