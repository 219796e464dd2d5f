// Householder reflectors H = I - tau v v^T. They act on rows, whose elements are adjacent.
#pragma once

#include <vector>

#include "backends/cpu/linalg/padded_matrix.h"
#include "backends/cpu/machine/isa.h"

namespace fusee::detail::cpu {

class Reflectors {
 public:
  // Reflector k is zero before element `k + offset`, and 1 there.
  Reflectors(Isa isa, int64_t count, int64_t length, int64_t offset);

  const PaddedMatrix& vectors() const { return vectors_; }
  float& factor(int64_t k) { return factors_[k]; }

  struct Made {
    float beta;    // What is left of the first element.
    double scale;  // What the others were multiplied by.
  };

  // Makes reflector k, by LAPACK's conventions, so that it clears the elements of `x` after its
  // first. Elements whose norm is at most `negligible` count as cleared.
  Made make(int64_t k, const float* x, double negligible = 0);

  // Multiplies `height` rows from `first_row` on by `count` reflectors from `first` on, in that
  // order or in reverse.
  void apply(const PaddedMatrix& rows, int64_t first_row, int64_t height, int64_t first,
             int64_t count, bool reversed) const;

  // Each row r becomes Q r, where Q is the product of all the reflectors.
  void multiply(const PaddedMatrix& rows) const;

  static constexpr int64_t kBlock = 32;  // The most that `apply` takes.

 private:
  const LinalgKernels& products_;
  const ReflectionKernels& passes_;
  PaddedMatrix vectors_;
  std::vector<float> factors_;
  int64_t offset_;
};

}  // namespace fusee::detail::cpu
