#include "eval/fourier.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "eval/conversion.h"
#include "eval/families.h"

namespace fusee::detail::eval {
namespace {

struct OneDouble {
  using Number = double;
  using Scalar = double;
  static double spread(double x) { return x; }
};

bool has_small_factors(int64_t n) {
  for (int factor = 2; factor <= largest_radix; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

// Appends exp(-2 pi i k / n). Quarter turns are exact, so that bins which should be real are.
template <class S>
void append_root(std::vector<S>& table, int64_t k, int64_t n) {
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n);
  Phasor<double> root{std::cos(angle), -std::sin(angle)};
  for (int64_t quarter = 0; quarter < 4 * k / n; ++quarter) root = root.times_minus_i();
  table.insert(table.end(), {static_cast<S>(root.re), static_cast<S>(root.im)});
}

template <class S>
std::vector<S> filter_spectrum(const std::vector<double>& chirp, int64_t padded) {
  const FourierPlan<double> plan(Fourier::forward, padded);
  std::vector<double> signal(plan.buffer_length()), spare(signal.size());
  for (int64_t k = 0; 2 * k < std::ssize(chirp); ++k) {
    for (const int64_t at : {k, (padded - k) % padded}) {
      signal[2 * at] = chirp[2 * k] / static_cast<double>(padded);
      signal[2 * at + 1] = -chirp[2 * k + 1] / static_cast<double>(padded);
    }
  }
  const double* bins = FourierPasses<OneDouble>(plan.tables(), signal.data(), spare.data()).run();
  return {bins, bins + 2 * padded};
}

}  // namespace

template <class S>
FourierPlan<S>::FourierPlan(Fourier kind, int64_t points) {
  const bool real = kind == Fourier::from_real || kind == Fourier::to_real;
  const int64_t length = real && points % 2 == 0 ? points / 2 : points;
  tables_ = {.backward = kind == Fourier::backward || kind == Fourier::to_real,
             .real = real,
             .points = points,
             .length = length,
             .padded = length};
  roots_.reserve(2 * length);  // So that an absurd length fails at once.
  if (length != points) {
    for (int64_t k = 0; 2 * k <= length; ++k) append_root(twist_, k, points);
    tables_.twist = twist_.data();
  }
  if (!has_small_factors(length)) {
    tables_.padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
    std::vector<double> chirp;
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
      append_root(chirp, square, 2 * length);
    }
    chirp_.assign(chirp.begin(), chirp.end());
    filter_ = filter_spectrum<S>(chirp, tables_.padded);
    tables_.chirp = chirp_.data();
    tables_.filter = filter_.data();
  }
  for (int64_t k = 0; k < tables_.padded; ++k) append_root(roots_, k, tables_.padded);
  tables_.roots = roots_.data();
}

template class FourierPlan<float>;
template class FourierPlan<double>;

Tensor compute(const op::Fft& op, const Call& call) {
  if (call.shape.product() == 0) return call.empty_result();
  const FourierPlan<double> plan(op.kind, op.points.evaluate(call.symbols));
  const Tensor x = widened(call.operands[0]);
  const Tensor out = Tensor::empty(wide_dtype(call.dtype), call.shape);
  const auto row_length = [](const Tensor& rows) {
    return rows.shape().back() * (is_complex(rows.dtype()) ? 2 : 1);
  };
  std::vector<double> signal(plan.buffer_length()), spare(signal.size());
  for (int64_t row = 0, rows = out.numel() / call.shape.back(); row < rows; ++row) {
    std::copy_n(x.data<double>() + row * row_length(x), row_length(x), signal.data());
    std::copy_n(FourierPasses<OneDouble>(plan.tables(), signal.data(), spare.data()).run(),
                row_length(out), out.data<double>() + row * row_length(out));
  }
  return converted(out, call.dtype);
}

}  // namespace fusee::detail::eval
