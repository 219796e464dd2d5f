#pragma once

#include <algorithm>

#include "backends/cpu/linalg/kernels/reflections.h"
#include "core/checked.h"
#include "core/memory.h"

namespace fusee::detail::cpu {

// A working matrix that starts as zeros. Its rows are aligned, and padded for the kernels.
class PaddedMatrix : public FloatMatrix {
 public:
  PaddedMatrix(int64_t height, int64_t width)
      // An odd multiple, or the rows of a strip would compete for a few sets of the cache.
      : FloatMatrix{nullptr, height, width, round_up(width, kStrideUnit) | kStrideUnit},
        memory_(allocate(height * stride * int64_t{sizeof(float)})) {
    data = static_cast<float*>(memory_.get());
    clear();
  }

  static PaddedMatrix identity(int64_t n) {
    PaddedMatrix result(n, n);
    for (int64_t i = 0; i < n; ++i) result[i][i] = 1;
    return result;
  }

  float* operator[](int64_t row) const { return data + row * stride; }
  void clear() const { std::fill_n(data, rows * stride, 0.0F); }

  // The whole runs that hold a row's columns from `first` on.
  static int64_t begin(int64_t first) { return first / kRunUnit * kRunUnit; }
  int64_t end() const { return round_up(columns, kRunUnit); }

  FloatMatrix block(int64_t row, int64_t count, int64_t first_column) const {
    return {(*this)[row] + first_column, count, columns - first_column, stride};
  }

 private:
  std::shared_ptr<void> memory_;
};

}  // namespace fusee::detail::cpu
