// Weights in the order in which the kernels read them.
#pragma once

#include <memory>
#include <optional>

#include "backends/cpu/machine/isa.h"
#include "fusee/tensor.h"

namespace fusee::detail::cpu {

// Matrices of equal size, each cut into panels.
class PackedWeights {
 public:
  PackedWeights(int64_t matrices, int64_t stride);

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

// [..., depth, columns] with any strides.
PackedWeights pack_matrices(Isa isa, int threads, const Tensor& matrices);

// Filters, each perhaps times a number of its own. Multiplying as they are packed spares a copy of
// every weight into which a batch norm is folded.
struct Filters {
  Tensor values;
  std::optional<Tensor> scales;  // Dense.
};

// [filters, channels, taps...]: a matrix for each group, whose depth runs over taps, then channels.
PackedWeights pack_filters(Isa isa, int threads, const Filters& filters, int64_t groups);

// [filters, channels, 3, 3]: a matrix for each of Winograd's points.
PackedWeights pack_winograd_filters(Isa isa, int threads, const Filters& filters, int side);

}  // namespace fusee::detail::cpu
