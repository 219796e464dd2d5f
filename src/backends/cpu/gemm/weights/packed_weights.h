// Weights in the order in which the kernels read them.
#pragma once

#include <memory>

#include "fusee/tensor.h"

namespace fusee::detail::cpu {

// Matrices of equal size, each cut into panels. The stride counts words.
class PackedWeights {
 public:
  // With several threads, they share the first touch of the memory.
  PackedWeights(int64_t matrices, int64_t stride, int threads = 1);

  float* matrix(int64_t index) const {
    return static_cast<float*>(memory_.get()) + index * stride_;
  }
  int64_t stride() const { return stride_; }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t stride_;
  int64_t bytes_;
  std::shared_ptr<void> memory_;
};

// The offset of the `index`th element, in row-major order, of the first `axes` axes.
int64_t element_offset(int64_t index, const Dims& shape, const Dims& strides, size_t axes);

}  // namespace fusee::detail::cpu
