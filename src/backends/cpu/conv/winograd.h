// A 3 x 3 convolution of stride 1 with fewer multiplications, by Winograd's method. In a volume
// the method serves each plane, and the window's depth lengthens the products.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "backends/cpu/conv/kernels/winograd.h"
#include "backends/cpu/conv/winograd_squares.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/weights/weights.h"

namespace fusee::detail::cpu {

struct WinogradShape {
  int side;  // of a square of outputs: 2 or 4
  int64_t images;
  Patches patches;
  int64_t filters;  // in one group
  int64_t groups = 1;
};

// The side that is estimated to be fastest, or 0 if the direct convolution is, or if the method
// does not apply. It decides how the weights are packed, and so ignores the number of threads.
int choose_winograd_side(Isa isa, int64_t images, const Patches& patches, int64_t filters);

// Whether every filter of [filters, ..., 3, 3] is one whose rounding the method may change.
bool suits_winograd(const Tensor& filters);

// A matrix for each group and each of Winograd's points.
PackedWeights pack_winograd(Isa isa, int threads, const FloatWeights& filters, int side);

// Its grid is that of one group, and its rows are squares. A tile transforms its squares' inputs,
// multiplies and transforms back, all within one thread's scratch memory. Lines of a square that
// come out less accurate than their own inputs allow are computed again directly.
class TiledWinograd {
 public:
  TiledWinograd(Isa isa, const WinogradShape& shape, int threads);

  const TileGrid& grid() const { return grid_; }
  int64_t scratch_floats() const;
  // All lead to the group's part. `operands.b` is the filters as the direct method takes them.
  void run(const GemmOperands& operands, const float* transformed, int64_t tile,
           float* scratch) const;
  // Visits the runs of output pixels that a region of squares covers.
  void for_each_run(const Region& region, const std::function<void(const Region&)>& visit) const;

 private:
  using Place = Squares::Place;

  const WindowAxis& depth() const { return shape_.patches.axes[0]; }
  const WindowAxis& height() const { return shape_.patches.axes[1]; }
  const WindowAxis& width() const { return shape_.patches.axes[2]; }
  int64_t points() const { return (shape_.side + 2) * (shape_.side + 2); }
  int64_t c_stride() const { return shape_.groups * shape_.filters; }
  int64_t point_depth() const { return depth().taps * shape_.patches.channels; }
  int64_t spare_floats() const;
  double tile_cycles(int64_t squares, int64_t filters) const;
  // Of the products at each point: the region's slots, but for those that only the last one reads.
  int64_t product_rows(const Region& region) const;
  // The first pixel of a slot's plane, or -1 for padding.
  int64_t input_plane(const Place& slot) const;
  int64_t output_plane(const Place& square) const;
  void transform_inputs(const float* input, const Region& region, float* zeros, float* out) const;
  void multiply(const float* inputs, const float* weights, int64_t tile, float* sums) const;
  // How many filters are checked together. No tile starts within such a group.
  int64_t check_width() const { return std::min(gemm_.panel_width, 16); }
  void transform_outputs(const GemmOperands& operands, const Region& region, const float* sums,
                         float* spare) const;
  void recompute(const GemmOperands& operands, const Place& square, const Region& region,
                 const uint8_t* inaccurate, float* scratch) const;
  // Visits the runs of pixels in one line of `count` squares that lie side by side.
  template <class Visit>
  void for_each_run(const Place& square, int64_t count, int64_t line, Visit visit) const;

  const GemmKernels& gemm_;
  const WinogradTransforms& transforms_;
  WinogradShape shape_;
  Squares squares_;
  int64_t weight_stride_;
  TileGrid grid_;
  int64_t most_rows_;     // of a product
  int64_t input_stride_;  // from one point to the next, in scratch memory
  int64_t sum_stride_;
  Gemm point_;  // The product at one point.
  Gemm direct_;
};

}  // namespace fusee::detail::cpu
