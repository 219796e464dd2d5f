#include "backends/cpu/elementwise/tabulated.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace fusee::detail::cpu {

Tabulated::Tabulated(double (*function)(double)) : function_(function) {
  table_.reserve(size_t{2} * kSegments);
  for (uint32_t segment = kFirstSegment; segment < kFirstSegment + kSegments; ++segment) {
    const uint32_t bits = (segment << kOffsetBits) + kHalf;
    const double middle = std::bit_cast<float>(bits),
                 step = std::bit_cast<float>(bits + 1) - middle;
    table_.push_back(fit(middle, step));
    table_.push_back(fit(-middle, -step));
  }
}

// Interpolates at Chebyshev's nodes, and tests the result between them, where its error peaks.
Tabulated::Polynomial Tabulated::fit(double middle, double step) const {
  constexpr int kTerms = 8;
  constexpr double kTolerance = 0x1p-28;  // A sixteenth of float32's rounding.
  const auto place = [](double k) { return kHalf * std::cos(std::numbers::pi * k / kTerms); };
  double nodes[kTerms];
  Polynomial c;
  for (int i = 0; i < kTerms; ++i) {
    nodes[i] = place(i + 0.5);
    c[i] = function_(middle + nodes[i] * step);
  }
  // Newton's divided differences, and then his form multiplied out.
  for (int order = 1; order < kTerms; ++order) {
    for (int i = kTerms - 1; i >= order; --i)
      c[i] = (c[i] - c[i - 1]) / (nodes[i] - nodes[i - order]);
  }
  for (int order = kTerms - 2; order >= 0; --order) {
    for (int i = order; i < kTerms - 1; ++i) c[i] -= nodes[order] * c[i + 1];
  }
  const double first = function_(middle - kHalf * step);
  for (int i = 0; i <= kTerms; ++i) {
    const double exact = function_(middle + place(i) * step);
    // Near a zero, no absolute error is small beside the result.
    if (!(exact * first > 0 && std::abs(at(c, place(i)) - exact) <= kTolerance * std::abs(exact)) ||
        std::isinf(exact)) {
      c[0] = std::numeric_limits<double>::quiet_NaN();
      break;
    }
  }
  return c;
}

}  // namespace fusee::detail::cpu
