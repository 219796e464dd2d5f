#include "backends/cpu/conv/winograd.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/machine/cache_model.h"
#include "passes/weight_values.h"

namespace fusee::detail::cpu {
namespace {

// Rough cycles.
constexpr double kInputCycles = 6;     // to transform a vector of one point
constexpr double kOutputCycles = 3;    // and back
constexpr double kMemoryCycles = 0.8;  // for a weight that comes from memory
constexpr double kSharedCycles = 0.3;  // for one that comes from the shared cache

// Prefetching overlaps most of the shorter with the longer.
double overlapped(double a, double b) { return std::max(a, b) + 0.25 * std::min(a, b); }

double transform_cycles(int64_t channels, int64_t filters) {
  return static_cast<double>(channels) * kInputCycles +
         static_cast<double>(filters) * kOutputCycles;
}

bool is_plain_3x3(const Patches& patches) {
  const auto& [d, h, w] = patches.axes;
  const auto plain = [](const WindowAxis& a) {
    return a.taps == 3 && a.stride == 1 && a.dilation == 1;
  };
  return d.input == 1 && d.output == 1 && d.taps == 1 && d.padding == 0 && plain(h) && plain(w) &&
         patches.channels == patches.pixel_stride;
}

// The check of each square's sums relies on filters that add up many terms, from every place in the
// window and from the same channels as the filters beside them. Nor can it tell that a sum should
// have been exact.
bool filter_suits_winograd(float* weights, int64_t channels) {
  float totals[9] = {}, peaks[9] = {};
  int64_t zeros = 0;
  for (const float* taps = weights; taps != weights + 9 * channels; taps += 9) {
#pragma GCC unroll 9
    for (int tap = 0; tap < 9; ++tap) {
      totals[tap] += std::abs(taps[tap]);
      peaks[tap] = std::max(peaks[tap], std::abs(taps[tap]));
      zeros += taps[tap] == 0 ? 1 : 0;
    }
  }
  const float total = std::accumulate(totals, totals + 9, 0.0F), largest = std::ranges::max(peaks);
  if (total == 0) return true;
  return total >= 4 * largest && std::ranges::min(totals) >= total / 256 &&
         10 * zeros < 9 * channels &&
         !is_fixed_point(Tensor(f32, {9 * channels}, {1}, weights), largest);
}

// Transformed weights are [point][panel][channel][panel width], with this many floats to a point.
int64_t winograd_point_stride(Isa isa, int64_t channels, int64_t filters) {
  return staggered(channels * round_up(filters, kernels<GemmKernels>(isa).panel_width));
}

const WinogradTransforms& winograd_transforms(Isa isa, int side) {
  const auto& all = kernels<WinogradKernels>(isa);
  return side == 2 ? all.two : all.four;
}

// A point has few weights and nothing hides the fetch of the first, so its blocks are small.
Gemm point_gemm(Isa isa, const TileGrid& grid, int64_t channels) {
  const GemmShape shape{.rows = grid.max_rows(),
                        .columns = grid.max_columns(),
                        .depth = channels,
                        .c_stride = grid.max_columns()};
  const Microkernel kernel = float32_kernel(isa, shape.rows, channels);
  const int64_t block_columns = round_up(ceil_div(l2_floats() / 32, channels), kernel.panel_width);
  return {shape, strided_rows({channels, 1}), kernel, Tiling{channels, block_columns, grid}};
}

}  // namespace

bool suits_winograd(const Tensor& filters) {
  const Tensor dense = filters.dense();
  const int64_t channels = dense.shape()[1];
  for (int64_t at = 0, end = dense.numel(); at < end; at += 9 * channels) {
    if (!filter_suits_winograd(dense.data<float>() + at, channels)) return false;
  }
  return true;
}

int choose_winograd_side(Isa isa, int64_t images, const Patches& patches, int64_t filters) {
  if (!is_plain_3x3(patches) || patches.channels < kLineFloats || filters < kLineFloats) return 0;
  const double lanes = kernels<GemmKernels>(isa).lanes;
  const auto weights = static_cast<double>(patches.channels) * static_cast<double>(filters);
  // These sizes are guesses, which no plan has yet held to its limits.
  const auto count = [&](int side) {
    const auto squares = [&](int axis) {
      return static_cast<double>(ceil_div(patches.axes[axis].output, side));
    };
    return static_cast<double>(images) * squares(1) * squares(2);
  };
  int best_side = 0;
  double best = 9 * weights * overlapped(count(1) / (2 * lanes), kMemoryCycles);
  for (const int side : {2, 4}) {
    const double transforms = count(side) * transform_cycles(patches.channels, filters) / lanes;
    const double cycles =
        (side + 2) * (side + 2) *
        (weights * overlapped(count(side) / (2 * lanes), kMemoryCycles) + transforms);
    if (cycles < best) {
      best = cycles;
      best_side = side;
    }
  }
  return best_side;
}

PackedWeights pack_winograd(Isa isa, int threads, const FloatWeights& filters, int side) {
  const int64_t channels = filters.depth() / 9;
  const PackedWeights packed((side + 2) * (side + 2),
                             winograd_point_stride(isa, channels, filters.columns()), threads);
  filters.for_each_panel(
      filters.panel_words(), [&](int64_t, int64_t column, int64_t, float* panel) {
        filters.read_filters(0, column, panel);
        winograd_transforms(isa, side).weights(
            {.channels = channels, .width = filters.panel_width(), .point_stride = packed.stride()},
            panel, packed.matrix(0) + column * channels);
      });
  return packed;
}

TiledWinograd::TiledWinograd(Isa isa, const WinogradShape& shape, int threads)
    : gemm_(kernels<GemmKernels>(isa)),
      transforms_(winograd_transforms(isa, shape.side)),
      shape_(shape),
      squares_down_(ceil_div(height().output, shape.side)),
      squares_across_(ceil_div(width().output, shape.side)),
      weight_stride_(winograd_point_stride(isa, shape.patches.channels, shape.filters)),
      grid_(
          {.matrices = 1,
           .rows = square_count(),
           .columns = shape.filters,
           // The transforms need a whole vector, so a narrower last tile must not arise.
           .column_unit = (shape.filters - 1) % gemm_.panel_width + 1 >= gemm_.lanes
                              ? gemm_.panel_width
                              : round_up(shape.filters, gemm_.panel_width),
           .threads = threads,
           .cycles = [this](int64_t rows, int64_t columns) { return tile_cycles(rows, columns); }}),
      input_stride_(staggered(grid_.max_rows() * shape.patches.channels)),
      sum_stride_(staggered(grid_.max_rows() * grid_.max_columns())),
      point_(point_gemm(isa, grid_, shape.patches.channels)),
      direct_({.rows = shape.side,
               .columns = shape.filters,
               .depth = 9 * shape.patches.channels,
               .c_stride = shape.filters},
              patch_rows(isa, shape.patches),
              float32_kernel(isa, shape.side, 9 * shape.patches.channels), 1) {}

double TiledWinograd::tile_cycles(int64_t squares, int64_t filters) const {
  const int64_t channels = shape_.patches.channels;
  const auto weights = static_cast<double>(points() * channels * filters);
  const int64_t scratch = points() * squares * (channels + filters);
  const double arithmetic = static_cast<double>(squares) / (2 * gemm_.lanes);
  // Of the tiles that use the same weights, the first brings them from memory.
  const double first = static_cast<double>(squares) / static_cast<double>(square_count());
  return weights * (first * overlapped(arithmetic, kMemoryCycles) +
                    (1 - first) * overlapped(arithmetic, kSharedCycles)) +
         static_cast<double>(points() * squares) * transform_cycles(channels, filters) /
             gemm_.lanes +
         spill_cycles(scratch);
}

// For a pixel of padding, and later for the direct method's patches.
int64_t TiledWinograd::spare_floats() const {
  return std::max(shape_.patches.channels, direct_.scratch_words(shape_.side));
}

int64_t TiledWinograd::scratch_floats() const {
  return points() * (input_stride_ + sum_stride_) + spare_floats() +
         ceil_div(grid_.max_columns(), check_width());
}

TiledWinograd::Corner TiledWinograd::corner(int64_t square) const {
  const int64_t line = square / squares_across_;
  return {.image = line / squares_down_,
          .y = line % squares_down_ * shape_.side,
          .x = square % squares_across_ * shape_.side};
}

void TiledWinograd::run(const GemmOperands& operands, const float* transformed, int64_t tile,
                        float* scratch) const {
  const Region region = grid_[tile];
  float* sums = scratch + points() * input_stride_;
  float* spare = sums + points() * sum_stride_;
  auto* inaccurate = reinterpret_cast<uint8_t*>(spare + spare_floats());
  transform_inputs(operands.a, region, spare, scratch);
  multiply(scratch, transformed, tile, sums);
  for (int64_t i = 0; i < region.rows; ++i) {
    const Region square{region.row + i, 1, region.column, region.columns};
    transform_output(operands, square, sums + i * grid_.max_columns(), inaccurate);
    recompute(operands, square, inaccurate, spare);
  }
}

void TiledWinograd::transform_inputs(const float* input, const Region& region, float* zeros,
                                     float* out) const {
  const int64_t channels = shape_.patches.channels;
  std::fill_n(zeros, channels, 0.0F);
  for (int64_t i = 0; i < region.rows; ++i) {
    const auto [image, y, x] = corner(region.row + i);
    transforms_.input({.y = y - height().padding,
                       .x = x - width().padding,
                       .height = height().input,
                       .width = width().input,
                       .pixel_stride = channels,
                       .channels = channels,
                       .point_stride = input_stride_},
                      input + image * height().input * width().input * channels, zeros,
                      out + i * channels);
  }
}

void TiledWinograd::multiply(const float* inputs, const float* weights, int64_t tile,
                             float* sums) const {
  const Region region = grid_[tile];
  const int64_t channels = shape_.patches.channels;
  for (int64_t point = 0; point < points(); ++point) {
    const float* panels = weights + point * weight_stride_ + region.column * channels;
    const float* following = point + 1 < points()
                                 ? panels + weight_stride_
                                 : weights + grid_[(tile + 1) % grid_.size()].column * channels;
    point_.run_region(
        {.a = inputs + point * input_stride_, .b = panels, .c = sums + point * sum_stride_},
        {0, region.rows, 0, region.columns}, following, nullptr);
  }
}

void TiledWinograd::transform_output(const GemmOperands& operands, const Region& square,
                                     const float* sums, uint8_t* inaccurate) const {
  const auto [image, y, x] = corner(square.row);
  const int64_t first_pixel = image * height().output * width().output;
  transforms_.output({.y = y,
                      .x = x,
                      .height = height().output,
                      .width = width().output,
                      .pixel_stride = shape_.filters,
                      .channels = square.columns,
                      .point_stride = sum_stride_},
                     sums, offset(operands.epilogue, first_pixel, square.column),
                     operands.c + first_pixel * shape_.filters + square.column, check_width(),
                     inaccurate);
}

void TiledWinograd::recompute(const GemmOperands& operands, const Region& square,
                              const uint8_t* inaccurate, float* scratch) const {
  const int64_t groups = ceil_div(square.columns, check_width());
  for (int64_t first = 0, end = 0; first < groups; first = end) {
    // Neighbouring groups with the same lines share one copy of the patches.
    while (end < groups && inaccurate[end] == inaccurate[first]) ++end;
    if (inaccurate[first] == 0) continue;
    const int64_t skipped = first * check_width();
    const int64_t columns = std::min(end * check_width(), square.columns) - skipped;
    int line = 0;
    const auto convolve = [&](const Region& run) {
      if ((inaccurate[first] >> line++ & 1) == 0) return;
      GemmOperands from_row = operands;
      from_row.c += run.row * shape_.filters;
      direct_.run_region(from_row, run, nullptr, scratch);
    };
    for_each_run({square.row, 1, square.column + skipped, columns}, std::cref(convolve));
  }
}

void TiledWinograd::for_each_run(const Region& region,
                                 const std::function<void(const Region&)>& visit) const {
  const int64_t end = region.row + region.rows;
  for (int64_t square = region.row; square < end;) {
    const auto [image, y, x] = corner(square);
    const int64_t squares = std::min(end - square, squares_across_ - x / shape_.side);
    for (int64_t line = y; line < std::min(y + shape_.side, height().output); ++line) {
      visit({.row = (image * height().output + line) * width().output + x,
             .rows = std::min(squares * shape_.side, width().output - x),
             .column = region.column,
             .columns = region.columns});
    }
    square += squares;
  }
}

}  // namespace fusee::detail::cpu
