#include "backends/cpu/gemm/weights/packed_weights.h"

#include <algorithm>

#include "backends/cpu/conv/winograd.h"
#include "core/memory.h"
#include "runtime/thread_pool.h"

namespace fusee::detail::cpu {
namespace {

constexpr int64_t kFloat = sizeof(float);

// Most of packing's time goes to the first touch of fresh huge pages. Threads that reach one
// together each clear a page, and all but one throw theirs away, so each page is given to one
// thread first.
PackedWeights touched(int threads, int64_t matrices, int64_t stride) {
  constexpr int64_t kHugePage = int64_t{2} << 20;
  PackedWeights packed(matrices, stride);
  auto* bytes = reinterpret_cast<std::byte*>(packed.matrix(0));
  const auto lead = static_cast<int64_t>(reinterpret_cast<uintptr_t>(bytes) % kHugePage);
  if (packed.bytes() == 0) return packed;
  ParallelRegion(threads).for_each(
      ceil_div(lead + packed.bytes(), kHugePage), 0,
      [&](int64_t page, std::byte*) { bytes[std::max<int64_t>(page * kHugePage - lead, 0)] = {}; });
  return packed;
}

// Calls `pack(matrix, column, columns, scratch)` for every panel.
template <class Pack>
void for_each_panel(const GemmKernels& gemm, int threads, int64_t matrices, int64_t columns,
                    int64_t scratch_floats, const Pack& pack) {
  const int64_t panels = ceil_div(columns, gemm.panel_width);
  ParallelRegion(threads).for_each(
      matrices * panels, scratch_floats * kFloat, [&](int64_t tile, std::byte* scratch) {
        const int64_t column = tile % panels * gemm.panel_width;
        pack(tile / panels, column, std::min<int64_t>(gemm.panel_width, columns - column),
             reinterpret_cast<float*>(scratch));
      });
}

// Multiplies each of a panel's first `count` columns by its scale, in blocks that vectorise.
void scale_columns(const float* scales, int64_t count, int64_t depth, int64_t width, float* panel) {
  constexpr int kBlock = 4;
  for (float* row = panel; row != panel + depth * width; row += width) {
    int64_t column = 0;
    for (; column + kBlock <= count; column += kBlock) {
      float block[kBlock];
      for (int j = 0; j < kBlock; ++j) block[j] = row[column + j] * scales[column + j];
      for (int j = 0; j < kBlock; ++j) row[column + j] = block[j];
    }
    for (; column < count; ++column) row[column] *= scales[column];
  }
}

// A panel of dense filters, with their depth in the order it has: channels, then taps.
void pack_filter_panel(const GemmKernels& gemm, const Tensor& dense,
                       const std::optional<Tensor>& scales, int64_t first, int64_t count,
                       int64_t depth, float* panel) {
  gemm.pack({.depth = depth,
             .columns = count,
             .source = dense.data<float>() + first * depth,
             .depth_stride = 1,
             .column_stride = depth,
             .panels = panel});
  if (scales) scale_columns(scales->data<float>() + first, count, depth, gemm.panel_width, panel);
}

}  // namespace

PackedWeights::PackedWeights(int64_t matrices, int64_t stride)
    : stride_(stride),
      bytes_(checked_mul(checked_mul(matrices, stride), kFloat)),
      memory_(allocate_resident(bytes_)) {}

int64_t element_offset(int64_t index, const Dims& shape, const Dims& strides, size_t axes) {
  int64_t offset = 0;
  for (size_t axis = axes; axis-- > 0 && index > 0; index /= shape[axis]) {
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

PackedWeights pack_matrices(Isa isa, int threads, const Tensor& matrices) {
  const auto& gemm = kernels<GemmKernels>(isa);
  const Dims& shape = matrices.shape();
  const Dims& strides = matrices.strides();
  const size_t leading = shape.size() - 2;
  const int64_t count = Dims(std::span(shape.data(), leading)).product();
  const int64_t depth = shape[leading];
  PackedWeights packed = touched(threads, count, depth * round_up(shape.back(), gemm.panel_width));
  for_each_panel(gemm, threads, count, shape.back(), 0,
                 [&](int64_t matrix, int64_t column, int64_t columns, float*) {
                   gemm.pack({.depth = depth,
                              .columns = columns,
                              .source = matrices.data<float>() +
                                        element_offset(matrix, shape, strides, leading) +
                                        column * strides.back(),
                              .depth_stride = strides[leading],
                              .column_stride = strides.back(),
                              .panels = packed.matrix(matrix) + column * depth});
                 });
  return packed;
}

PackedWeights pack_filters(Isa isa, int threads, const Filters& filters, int64_t groups) {
  const auto& gemm = kernels<GemmKernels>(isa);
  const Tensor dense = filters.values.dense();
  const Dims& shape = dense.shape();
  const int64_t width = gemm.panel_width;
  const int64_t count = shape[0] / groups;
  const int64_t channels = shape[1];
  const int64_t taps = Dims(std::span(shape.data() + 2, shape.size() - 2)).product();
  const int64_t depth = channels * taps;
  PackedWeights packed = touched(threads, groups, depth * round_up(count, width));
  for_each_panel(gemm, threads, groups, count, depth * width,
                 [&](int64_t group, int64_t column, int64_t columns, float* scratch) {
                   float* panel = packed.matrix(group) + column * depth;
                   pack_filter_panel(gemm, dense, filters.scales, group * count + column, columns,
                                     depth, taps == 1 ? panel : scratch);
                   if (taps == 1) return;
                   for (int64_t tap = 0; tap < taps; ++tap) {
                     gemm.pack({.depth = channels,
                                .columns = width,
                                .source = scratch + tap * width,
                                .depth_stride = taps * width,
                                .column_stride = 1,
                                .panels = panel + tap * channels * width});
                   }
                 });
  return packed;
}

PackedWeights pack_winograd_filters(Isa isa, int threads, const Filters& filters, int side) {
  const auto& gemm = kernels<GemmKernels>(isa);
  const Tensor dense = filters.values.dense();
  const int64_t count = dense.shape()[0];
  const int64_t channels = dense.shape()[1];
  const int64_t depth = 9 * channels;
  PackedWeights packed =
      touched(threads, (side + 2) * (side + 2), winograd_point_stride(isa, channels, count));
  for_each_panel(
      gemm, threads, 1, count, depth * gemm.panel_width,
      [&](int64_t, int64_t column, int64_t columns, float* scratch) {
        pack_filter_panel(gemm, dense, filters.scales, column, columns, depth, scratch);
        winograd_transforms(isa, side).weights(
            {.channels = channels, .width = gemm.panel_width, .point_stride = packed.stride()},
            scratch, packed.matrix(0) + column * channels);
      });
  return packed;
}

}  // namespace fusee::detail::cpu
