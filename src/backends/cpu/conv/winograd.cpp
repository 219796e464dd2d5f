#include "backends/cpu/conv/winograd.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/conv/window_spans.h"
#include "backends/cpu/gemm/kernels/small_gemm.h"
#include "backends/cpu/machine/cache_model.h"
#include "passes/weight_values.h"

namespace fusee::detail::cpu {
namespace {

// Rough cycles.
constexpr double kInputCycles = 4.5;   // to transform a vector of one point
constexpr double kOutputCycles = 4;    // and back
constexpr double kMemoryCycles = 0.8;  // for a weight that comes from memory
constexpr double kSharedCycles = 0.3;  // for one that comes from the shared cache
constexpr double kPointCycles = 200;   // to start a point's product

// The check of a square needs many terms in a sum, and several filters to compare.
constexpr int kLeastChannels = 8;

// Prefetching overlaps most of the shorter with the longer.
double overlapped(double a, double b) { return std::max(a, b) + 0.25 * std::min(a, b); }

double transform_cycles(int64_t channels, int64_t filters) {
  return static_cast<double>(channels) * kInputCycles +
         static_cast<double>(filters) * kOutputCycles;
}

bool is_plain_3x3(const Patches& patches) {
  const auto& [d, h, w] = patches.axes;
  constexpr int64_t kMostDilation = 64, kMostDepth = 7;
  const auto plain = [](const WindowAxis& a) {
    return a.taps == 3 && a.stride == 1 && a.dilation <= kMostDilation && a.output > 0;
  };
  const bool is_flat = d.taps == 1 && d.padding == 0 && d.input == d.output;
  const bool is_deep = d.taps > 1 && d.taps <= kMostDepth && d.dilation == 1;
  return (is_flat || is_deep) && d.stride == 1 && d.output > 0 && plain(h) && plain(w);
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
Gemm point_gemm(Isa isa, const TileGrid& grid, int64_t rows, int64_t channels, int64_t depth) {
  const GemmShape shape{
      .rows = rows, .columns = grid.max_columns(), .depth = depth, .c_stride = grid.max_columns()};
  constexpr int64_t kFewWeights = 1024;
  Microkernel kernel = float32_kernel(isa, rows, depth);
  if (depth * shape.columns <= kFewWeights)
    kernel.multiply = kernels<SmallGemmKernels>(isa).multiply;
  const int64_t block_columns = round_up(ceil_div(l2_floats() / 32, depth), kernel.panel_width);
  return {shape, strided_rows({channels, 1}), kernel, Tiling{depth, block_columns, grid}};
}

}  // namespace

bool suits_winograd(const Tensor& filters) {
  const Tensor dense = filters.dense();
  const int64_t channels = dense.numel() / dense.shape()[0] / 9;  // times the depth's taps
  for (int64_t at = 0, end = dense.numel(); at < end; at += 9 * channels) {
    if (!filter_suits_winograd(dense.data<float>() + at, channels)) return false;
  }
  return true;
}

int choose_winograd_side(Isa isa, int64_t images, const Patches& patches, int64_t filters) {
  const int least = std::max(kernels<GemmKernels>(isa).lanes, kLeastChannels);
  if (!is_plain_3x3(patches) || std::min(patches.channels, filters) < least) return 0;
  const auto& [d, h, w] = patches.axes;
  const double lanes = kernels<GemmKernels>(isa).lanes;
  const double weights =
      static_cast<double>(d.taps * patches.channels) * static_cast<double>(filters);
  // These sizes are guesses, which no plan has yet held to its limits.
  const auto count = [&](int side) {
    return static_cast<double>(images) * static_cast<double>(SquareAxis(h, side).count) *
           static_cast<double>(SquareAxis(w, side).count);
  };
  const auto planes = static_cast<double>(d.output),
             slots = planes + static_cast<double>(d.taps - 1);
  const double inside = share_inside(patches);  // The direct method can leave out the padding.
  int best_side = 0;
  double best = 9 * weights * overlapped(count(1) * planes * inside / (2 * lanes), kMemoryCycles);
  for (const int side : {2, 4}) {
    const double rows = count(side) * slots;
    const double cycles =
        (side + 2) * (side + 2) *
        (weights * overlapped(rows / (2 * lanes), kMemoryCycles) +
         rows * transform_cycles(patches.channels, filters) / lanes + kPointCycles);
    if (cycles < best) {
      best = cycles;
      best_side = side;
    }
  }
  return best_side;
}

PackedWeights pack_winograd(Isa isa, int threads, const FloatWeights& filters, int side) {
  const int64_t depth = filters.depth() / 9, channels = filters.values().shape()[1];
  const int64_t planes = depth / channels, width = filters.panel_width();
  const int64_t points = (side + 2) * (side + 2);
  const PackedWeights packed(filters.matrices() * points,
                             winograd_point_stride(isa, depth, filters.columns()), threads);
  const WinogradWeights layout{.channels = channels,
                               .channel_stride = planes * 9 * width,
                               .width = width,
                               .point_stride = packed.stride()};
  filters.for_each_panel(
      filters.panel_words(), [&](int64_t group, int64_t column, int64_t, float* panel) {
        filters.read_filters(group, column, panel);
        for (int64_t plane = 0; plane < planes; ++plane) {
          winograd_transforms(isa, side).weights(
              layout, panel + plane * 9 * width,
              packed.matrix(group * points) + column * depth + plane * channels * width);
        }
      });
  return packed;
}

TiledWinograd::TiledWinograd(Isa isa, const WinogradShape& shape, int threads)
    : gemm_(kernels<GemmKernels>(isa)),
      transforms_(winograd_transforms(isa, shape.side)),
      shape_(shape),
      squares_(shape.patches, shape.images, shape.side),
      weight_stride_(winograd_point_stride(isa, point_depth(), shape.filters)),
      grid_(
          {.matrices = shape.groups,
           .rows = squares_.count(),
           .columns = shape.filters,
           // The transforms need a whole vector, so a narrower last tile must not arise.
           .column_unit = shape.filters > gemm_.panel_width &&
                                  (shape.filters - 1) % gemm_.panel_width + 1 >= gemm_.lanes
                              ? gemm_.panel_width
                              : round_up(shape.filters, gemm_.lanes),
           .threads = threads,
           .cycles = [this](int64_t rows, int64_t columns) { return tile_cycles(rows, columns); }}),
      most_rows_(squares_.most_slots(grid_.max_rows())),
      input_stride_(staggered((most_rows_ + depth().taps - 1) * shape.patches.channels)),
      sum_stride_(staggered(most_rows_ * grid_.max_columns())),
      point_(point_gemm(isa, grid_, most_rows_, shape.patches.channels, point_depth())),
      direct_({.rows = shape.side,
               .columns = shape.filters,
               .depth = 9 * point_depth(),
               .c_stride = c_stride()},
              patch_rows(isa, shape.patches), float32_kernel(isa, shape.side, 9 * point_depth()),
              1) {}

double TiledWinograd::tile_cycles(int64_t squares, int64_t filters) const {
  const int64_t channels = shape_.patches.channels, rows = squares_.most_slots(squares);
  const auto weights = static_cast<double>(points() * point_depth() * filters);
  const int64_t slots = rows + depth().taps - 1, scratch = points() * slots * (channels + filters);
  const double arithmetic = static_cast<double>(rows) / (2 * gemm_.lanes);
  // Of the tiles that use the same weights, the first brings them from memory.
  const double first = static_cast<double>(squares) / static_cast<double>(squares_.count());
  return weights * (first * overlapped(arithmetic, kMemoryCycles) +
                    (1 - first) * overlapped(arithmetic, kSharedCycles)) +
         static_cast<double>(points() * slots) * transform_cycles(channels, filters) / gemm_.lanes +
         static_cast<double>(points()) * kPointCycles + spill_cycles(scratch);
}

// For a pixel of padding, and later for the direct method's patches.
int64_t TiledWinograd::spare_floats() const {
  return std::max(shape_.patches.channels, direct_.scratch_words(shape_.side));
}

int64_t TiledWinograd::scratch_floats() const {
  return points() * (input_stride_ + sum_stride_) + spare_floats() +
         ceil_div(grid_.max_columns(), check_width());
}

int64_t TiledWinograd::product_rows(const Region& region) const {
  return squares_.slot(region.row + region.rows - 1) - squares_.slot(region.row) + 1;
}

inline int64_t TiledWinograd::input_plane(const Place& slot) const {
  const int64_t planes = depth().taps > 1 ? depth().input : 1, z = slot.plane - depth().padding;
  if (z < 0 || z >= planes) return -1;
  return (slot.image * planes + z) * height().input * width().input;
}

inline int64_t TiledWinograd::output_plane(const Place& square) const {
  return (square.image * squares_.planes() + square.plane) * height().output * width().output;
}

void TiledWinograd::run(const GemmOperands& operands, const float* transformed, int64_t tile,
                        float* scratch) const {
  const Region region = grid_[tile];
  float* sums = scratch + points() * input_stride_;
  float* spare = sums + points() * sum_stride_;
  transform_inputs(operands.a, region, spare, scratch);
  multiply(scratch, transformed, tile, sums);
  transform_outputs(operands, region, sums, spare);
}

void TiledWinograd::transform_inputs(const float* input, const Region& region, float* zeros,
                                     float* out) const {
  const int64_t channels = shape_.patches.channels;
  std::fill_n(zeros, channels, 0.0F);
  Place slot = squares_.place(region.row);
  for (int64_t left = product_rows(region) + depth().taps - 1; left > 0; --left) {
    const int64_t plane = input_plane(slot);
    transforms_.input({.y = slot.y - height().padding,
                       .x = slot.x - width().padding,
                       .height = plane >= 0 ? height().input : 0,
                       .width = width().input,
                       .y_step = height().dilation,
                       .x_step = width().dilation,
                       .pixel_stride = shape_.patches.pixel_stride,
                       .channels = channels,
                       .point_stride = input_stride_},
                      input + std::max<int64_t>(plane, 0) * shape_.patches.pixel_stride, zeros,
                      out);
    slot = squares_.next_slot(slot);
    out += channels;
  }
}

void TiledWinograd::multiply(const float* inputs, const float* weights, int64_t tile,
                             float* sums) const {
  const Region region = grid_[tile];
  const int64_t rows = product_rows(region), next_column = grid_[(tile + 1) % grid_.size()].column;
  for (int64_t point = 0; point < points(); ++point) {
    const float* panels = weights + point * weight_stride_ + region.column * point_depth();
    const float* following =
        point + 1 < points() ? panels + weight_stride_ : weights + next_column * point_depth();
    point_.run_region(
        {.a = inputs + point * input_stride_, .b = panels, .c = sums + point * sum_stride_},
        {0, rows, 0, region.columns}, following, nullptr);
  }
}

void TiledWinograd::transform_outputs(const GemmOperands& operands, const Region& region,
                                      const float* sums, float* spare) const {
  auto* inaccurate = reinterpret_cast<uint8_t*>(spare + spare_floats());
  const int64_t groups = ceil_div(region.columns, check_width()), row_floats = grid_.max_columns();
  const RegisterEpilogue epilogue = offset(operands.epilogue, 0, region.column);
  // The planes lie one below another, so each is the bottom of a taller image.
  WinogradSquare out{.width = width().output,
                     .y_step = height().dilation,
                     .x_step = width().dilation,
                     .pixel_stride = c_stride(),
                     .channels = region.columns,
                     .point_stride = sum_stride_};
  out.ahead =
      2 * c_stride() * (squares_.planes() > 1 ? height().output * width().output : shape_.side);
  Place square = squares_.place(region.row);
  for (int64_t i = 0; i < region.rows; ++i) {
    const int64_t top = (square.image * squares_.planes() + square.plane) * height().output;
    out.y = top + square.y, out.x = square.x, out.height = top + height().output;
    transforms_.output(out, sums, epilogue, operands.c + region.column, check_width(), inaccurate);
    if (std::any_of(inaccurate, inaccurate + groups, std::identity())) {
      recompute(operands, square, region, inaccurate, spare);
    }
    square = squares_.next_square(square);
    // The rows that straddle two stacks mean nothing.
    sums += (square.plane == 0 ? depth().taps : 1) * row_floats;
  }
}

template <class Visit>
void TiledWinograd::for_each_run(const Place& square, int64_t count, int64_t line,
                                 Visit visit) const {
  const int64_t y = square.y + line * height().dilation, step = width().dilation;
  if (y >= height().output) return;
  const int64_t start = output_plane(square) + y * width().output;
  const int64_t end = std::min(square.x + count * shape_.side * step, width().output);
  if (step == 1) return visit(start + square.x, end - square.x);
  for (int64_t x = square.x; x < end; x += step) visit(start + x, 1);
}

void TiledWinograd::recompute(const GemmOperands& operands, const Place& square,
                              const Region& region, const uint8_t* inaccurate,
                              float* scratch) const {
  for (int64_t first = 0, end = 0; first * check_width() < region.columns; first = end) {
    // Neighbouring groups with the same lines share one copy of the patches.
    while (end * check_width() < region.columns && inaccurate[end] == inaccurate[first]) ++end;
    if (inaccurate[first] == 0) continue;
    const int64_t skipped = first * check_width();
    const int64_t columns = std::min(end * check_width(), region.columns) - skipped;
    for (int line = 0; line < shape_.side; ++line) {
      if ((inaccurate[first] >> line & 1) == 0) continue;
      for_each_run(square, 1, line, [&](int64_t pixel, int64_t pixels) {
        GemmOperands from_row = operands;
        from_row.c += pixel * c_stride();
        direct_.run_region(from_row, {pixel, pixels, region.column + skipped, columns}, nullptr,
                           scratch);
      });
    }
  }
}

void TiledWinograd::for_each_run(const Region& region,
                                 const std::function<void(const Region&)>& visit) const {
  const bool adjoin = squares_.planes() == 1 && width().dilation == 1;
  for (int64_t done = 0, count = 0; done < region.rows; done += count) {
    const Place square = squares_.place(region.row + done);
    count =
        adjoin ? std::min(region.rows - done, ceil_div(width().output - square.x, shape_.side)) : 1;
    for (int line = 0; line < shape_.side; ++line) {
      for_each_run(square, count, line, [&](int64_t pixel, int64_t pixels) {
        visit({pixel, pixels, region.column, region.columns});
      });
    }
  }
}

}  // namespace fusee::detail::cpu
