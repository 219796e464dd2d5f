// Costly functions of one float32, as tables of polynomials. Each table is fitted to the function's
// definition when it is first used, so the definition stays the only statement of the function.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

namespace fusee::detail::cpu {

class Tabulated {
 public:
  explicit Tabulated(double (*function)(double));

  float operator()(float x) const {
    const auto bits = std::bit_cast<uint32_t>(x);
    const uint32_t segment = ((bits & 0x7fffffffU) >> kOffsetBits) - kFirstSegment;
    if (segment < kSegments) {
      const Polynomial& polynomial = table_[2 * segment + (bits >> 31)];
      const double y = at(polynomial, static_cast<int32_t>(bits & (2 * kHalf - 1)) - kHalf);
      if (y == y) return static_cast<float>(y);  // NOLINT(misc-redundant-expression)
    }
    return static_cast<float>(function_(x));
  }

 private:
  // A segment is the floats that share a sign, an exponent and seven more bits. They cover the
  // magnitudes from 2^-12 to 2^6.
  static constexpr int kOffsetBits = 16;
  static constexpr int32_t kHalf = 1 << (kOffsetBits - 1);
  static constexpr uint32_t kFirstSegment = std::bit_cast<uint32_t>(0x1p-12F) >> kOffsetBits;
  static constexpr uint32_t kSegments =
      (std::bit_cast<uint32_t>(0x1p6F) >> kOffsetBits) - kFirstSegment;

  // In a float's distance from the segment's middle, counted in floats. It is NaN for a segment
  // that no polynomial fits, such as one beside a pole.
  struct alignas(64) Polynomial : std::array<double, 8> {};

  static double at(const Polynomial& c, double u) {
    const double square = u * u;
    return (c[0] + c[1] * u + (c[2] + c[3] * u) * square) +
           (c[4] + c[5] * u + (c[6] + c[7] * u) * square) * (square * square);
  }

  Polynomial fit(double middle, double step) const;

  double (*function_)(double);
  std::vector<Polynomial> table_;
};

}  // namespace fusee::detail::cpu
