#include "backends/cpu/linalg/reflectors.h"

#include <cmath>

#include "backends/cpu/linalg/routines.h"

namespace fusee::detail::cpu {

Reflectors::Reflectors(Isa isa, int64_t count, int64_t length, int64_t offset)
    : products_(kernels<LinalgKernels>(isa)),
      passes_(kernels<ReflectionKernels>(isa)),
      vectors_(count, length),
      factors_(count),
      offset_(offset) {}

Reflectors::Made Reflectors::make(int64_t k, const float* x, double negligible) {
  const int64_t first = k + offset_;
  const double alpha = x[first];
  double squares = 0;  // In double, no float's square overflows or vanishes.
  for (int64_t i = first + 1; i < vectors_.columns; ++i) squares += double{x[i]} * x[i];
  float* v = vectors_[k];
  v[first] = 1;
  if (squares <= negligible * negligible) return {x[first], 0};
  const double beta = -std::copysign(std::sqrt(alpha * alpha + squares), alpha);
  const double scale = 1 / (alpha - beta);
  for (int64_t i = first + 1; i < vectors_.columns; ++i) v[i] = static_cast<float>(x[i] * scale);
  factors_[k] = static_cast<float>((beta - alpha) / beta);
  return {static_cast<float>(beta), scale};
}

void Reflectors::apply(const PaddedMatrix& rows, int64_t first_row, int64_t height, int64_t first,
                       int64_t count, bool reversed) const {
  const int64_t begin = PaddedMatrix::begin(first + offset_), end = rows.end();
  const auto in_turn = [&](int64_t i) { return reversed ? first + count - 1 - i : first + i; };
  if (height <= count || count == 0) {
    for (int64_t row = first_row; row < first_row + height; ++row) {
      for (int64_t i = 0; i < count; ++i) {
        const float* v = vectors_[in_turn(i)];
        RowPass pass{.row = rows[row], .begin = begin, .end = end, .x = v, .v = v};
        pass.p = factors_[in_turn(i)] * passes_.dot(pass);
        passes_.update(pass);
      }
    }
    return;
  }
  // Together the reflectors are I + V^T Z, so two matrix products apply them all. A row of Z is
  // -tau v times the reflectors that come after its own.
  const PaddedMatrix z(count, rows.columns);
  for (int64_t i = count; i-- > 0;) {
    const int64_t k = in_turn(i);
    RowPass pass{
        .row = z[k - first], .begin = begin, .end = end, .p = factors_[k], .x = vectors_[k]};
    passes_.update(pass);
    for (int64_t later = i + 1; later < count; ++later) {
      const float* other = vectors_[in_turn(later)];
      pass.p =
          factors_[k] * passes_.dot({.row = vectors_[k], .begin = begin, .end = end, .v = other});
      pass.x = z[in_turn(later) - first];
      passes_.update(pass);
    }
  }
  const PaddedMatrix columns(rows.columns - begin, count), amounts(height, count);
  products_.transpose(columns, vectors_.block(first, count, begin));
  products_.subtract_product(amounts, rows.block(first_row, height, begin), columns);
  products_.subtract_product(rows.block(first_row, height, begin), amounts,
                             z.block(0, count, begin));
}

void Reflectors::multiply(const PaddedMatrix& rows) const {
  // Reflectors leave a row alone if it is zero wherever they are not, as in much of an identity.
  std::vector<int64_t> reach(rows.rows);  // Of the nonzero elements in the rows up to each.
  for (int64_t row = 0, farthest = 0; row < rows.rows; ++row) {
    int64_t end = rows.columns;
    while (end > farthest && rows[row][end - 1] == 0) --end;
    reach[row] = farthest = end;
  }
  for (int64_t first = round_up(vectors_.rows, kBlock); (first -= kBlock) >= 0;) {
    const int64_t untouched = std::ranges::upper_bound(reach, first + offset_) - reach.begin();
    apply(rows, untouched, rows.rows - untouched, first, std::min(kBlock, vectors_.rows - first),
          true);
  }
}

void factor_qr(Isa isa, FloatMatrix a, FloatMatrix out) {
  const LinalgKernels& family = kernels<LinalgKernels>(isa);
  const int64_t steps = std::min(a.rows, a.columns);
  const PaddedMatrix columns(a.columns, a.rows);
  family.transpose(columns, a);
  Reflectors reflectors(isa, steps, a.rows, 0);
  float* factors = out.data + a.rows * out.stride;
  std::fill_n(factors, a.columns, 0.0F);
  for (int64_t first = 0; first < steps; first += Reflectors::kBlock) {
    const int64_t end = std::min(first + Reflectors::kBlock, steps);
    for (int64_t k = first; k < end; ++k) {
      reflectors.apply(columns, k, 1, first, k - first, false);
      columns[k][k] = reflectors.make(k, columns[k]).beta;
      std::copy(reflectors.vectors()[k] + k + 1, reflectors.vectors()[k] + a.rows,
                columns[k] + k + 1);
      factors[k] = reflectors.factor(k);
    }
    reflectors.apply(columns, end, a.columns - end, first, end - first, false);
  }
  family.transpose({out.data, a.rows, a.columns, out.stride}, columns);
}

void reflect(Isa isa, FloatMatrix packed, const float* factors, FloatMatrix c, FloatMatrix out) {
  const LinalgKernels& family = kernels<LinalgKernels>(isa);
  Reflectors reflectors(isa, packed.columns, packed.rows, 0);
  family.transpose(reflectors.vectors(), packed);
  for (int64_t k = 0; k < packed.columns; ++k) {
    std::fill_n(reflectors.vectors()[k], k, 0.0F);
    reflectors.vectors()[k][k] = 1;
    reflectors.factor(k) = factors[k];
  }
  const PaddedMatrix columns(c.columns, c.rows);
  family.transpose(columns, c);
  reflectors.multiply(columns);
  family.transpose(out, columns);
}

}  // namespace fusee::detail::cpu
