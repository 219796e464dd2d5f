// A convolution that copies no patches. A tile sorts its pixels by where their windows meet the
// padding, and the kernel multiplies each sort by just the taps that lie inside the input.

#include "backends/cpu/conv/indirect_conv.h"

#include <array>
#include <ranges>

#include "backends/cpu/conv/conv_step.h"
#include "backends/cpu/conv/kernels/indirect_conv.h"
#include "backends/cpu/conv/window_spans.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/machine/cache_model.h"
#include "backends/cpu/steps/grain.h"

namespace fusee::detail::cpu {
namespace {

// Rough cycles.
constexpr double kTileCycles = 1500;
constexpr double kPixelCycles = 10;   // for each pixel of a tile, and again for each panel
constexpr double kReadCycles = 0.15;  // for a float from beyond L2

// How one group's filters are cut into panels.
struct Panels {
  Panels(const IndirectKernels& family, int64_t filters, int64_t channels) : filters(filters) {
    const int64_t lanes = family.lanes;
    // One vector for each pixel would wait for loads, and pairs turn it into two.
    const bool leaves_half = round_up(filters, lanes / 2) < round_up(filters, lanes);
    const bool fits_one_panel = 2 * filters <= family.most_vectors * lanes;
    paired = channels % 2 == 0 && fits_one_panel && (leaves_half || filters <= lanes);
    const int64_t in_vector = paired ? lanes / 2 : lanes, vectors = ceil_div(filters, in_vector);
    // Three vectors leave AVX2 only four rows, so it takes them only where two would not divide.
    const int64_t usual = family.most_vectors / 2 * 2;
    int64_t each = ceil_div(vectors, ceil_div(vectors, usual));
    if (vectors % usual != 0 && vectors % 3 == 0) each = 3;
    kernel = (paired ? family.paired : family.plain)[each - 1];
    width = each * in_vector;
    count = ceil_div(filters, width);
  }

  // Panels are counted through all the groups.
  int64_t first_filter(int64_t panel) const {
    return panel / count * filters + panel % count * width;
  }

  int64_t filters;
  bool paired;
  int64_t width;
  int64_t count;
  IndirectKernel kernel{};
};

// [filters, channels, taps...] as [panel, depth, width], where the depth runs over taps, then
// channels. Filters past a group's last are zero.
Tensor pack(const Tensor& filters, int64_t groups, const Panels& panels) {
  const Tensor dense = filters.dense();
  const int64_t channels = dense.shape()[1], depth = dense.numel() / dense.shape()[0];
  const int64_t taps = depth / channels, odd = panels.paired ? 1 : 0;
  const Tensor packed = Tensor::empty(f32, {groups * panels.count, depth, panels.width});
  std::fill_n(packed.data<float>(), packed.numel(), 0.0F);
  const float* in = dense.data<float>();
  for (int64_t filter = 0; filter < dense.shape()[0]; ++filter) {
    const int64_t within = filter % panels.filters;
    const int64_t panel = filter / panels.filters * panels.count + within / panels.width;
    float* out =
        packed.data<float>() + panel * depth * panels.width + (within % panels.width << odd);
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t k = channel; k < channel + taps * channels; k += channels) {
        out[(k & ~odd) * panels.width + (k & odd)] = *in++;
      }
    }
  }
  return packed;
}

// The rows of the grid are pixels, and its columns are panels.
class IndirectTask {
 public:
  IndirectTask(const Patches& patches, const Panels& panels, const Tensor& weights, int lanes,
               const View& input, const View& result, PlannedEpilogue epilogue, int threads)
      : patches_(patches),
        panels_(panels),
        weights_(weights.data<float>()),
        depth_(weights.shape()[1]),
        filters_(result.shape.back()),
        pixels_(result.numel() / filters_),
        input_floats_(input.numel()),
        input_(input.ref),
        result_(result.ref),
        epilogue_(std::move(epilogue)),
        grid_({.matrices = 1,
               .rows = pixels_,
               .columns = weights.shape()[0],
               .column_unit = 1,
               .threads = threads,
               .cycles = [&](int64_t rows, int64_t count) { return cycles(rows, count, lanes); }}) {
  }

  const TileGrid& grid() const { return grid_; }

  int64_t scratch_bytes() const {
    return grid_.max_rows() * int64_t{sizeof(IndirectPixel)} +
           depth_ / patches_.channels * int64_t{sizeof(TapRun)};
  }

  void operator()(const Frame& frame, int64_t tile, std::byte* scratch) const {
    const Region region = grid_[tile];
    auto* pixels = reinterpret_cast<IndirectPixel*>(scratch);
    auto* runs = reinterpret_cast<TapRun*>(pixels + grid_.max_rows());
    Lookahead ahead = look_ahead(frame.at<float>(input_), tile);
    const auto compute = [&](const Box& box, bool fetches_weights) {
      const int64_t count = list_pixels(box, region, pixels);
      if (count == 0) return;
      multiply(
          frame, region,
          {.pixels = pixels, .pixel_count = count, .runs = runs, .run_count = list_runs(box, runs)},
          fetches_weights, ahead);
    };
    // The largest box comes first, as it has the time to fetch each panel's weights ahead.
    Box largest{};
    for_each_box(region, [&](const Box& box) {
      if (work_of(box) > work_of(largest)) largest = box;
    });
    if (work_of(largest) > 0) compute(largest, true);
    for_each_box(region, [&](const Box& box) {
      if (box != largest) compute(box, false);
    });
    const int64_t column = panels_.first_filter(region.column);
    const int64_t end = panels_.first_filter(region.column + region.columns);
    epilogue_.run_rest(frame, {region.row, region.rows, column, end - column});
  }

 private:
  // Pixels of every image whose windows have the same taps inside the input.
  using Box = std::array<WindowSpan, 3>;

  static double work_of(const Box& box) {
    double work = 1;
    for (const WindowSpan& span : box)
      work *= static_cast<double>(span.end - span.begin) * static_cast<double>(span.taps);
    return work;
  }

  double cycles(int64_t rows, int64_t panels, int lanes) const {
    const auto& [d, h, w] = patches_.axes;
    const int64_t columns = panels * panels_.width;
    const int64_t channels = ceil_div(panels, panels_.count) * patches_.channels;
    const auto inputs = static_cast<double>(input_floats_) /
                        static_cast<double>(patches_.pixel_stride) * static_cast<double>(rows) /
                        static_cast<double>(pixels_) * static_cast<double>(channels);
    const auto m = static_cast<double>(rows), weights = static_cast<double>(depth_ * columns);
    // The padding cuts a tile's pixels into several lists, each of which ends in a partial strip.
    const double strips =
        m + static_cast<double>(panels_.kernel.strip_height * std::min<int64_t>(w.taps, 3)) / 2;
    return kTileCycles + strips * weights / (2 * lanes) +
           m * static_cast<double>(panels + 1) * kPixelCycles + (inputs + weights) * kReadCycles +
           spill_cycles(2 * (rows * (columns + channels) + depth_ * columns));
  }

  // The input that the thread's next tile reads and this one does not.
  Lookahead look_ahead(const float* input, int64_t tile) const {
    const Region now = grid_[tile], next = grid_[(tile + 1) % grid_.size()];
    if (next.row <= now.row) return {};
    Lookahead ahead{input + read_by(next.row - 1), input + read_by(next.row + next.rows - 1)};
    const int64_t strips = ceil_div(now.rows, panels_.kernel.strip_height) * now.columns;
    ahead.step = round_up(std::max<int64_t>(ahead.end - ahead.next, 0) / strips + 1, kLineFloats);
    return ahead;
  }

  // About where in the input a pixel's window ends.
  int64_t read_by(int64_t pixel) const {
    int64_t offset = 0, stride = patches_.pixel_stride;
    for (const WindowAxis& axis : std::views::reverse(patches_.axes)) {
      const int64_t last =
          pixel % axis.output * axis.stride - axis.padding + (axis.taps - 1) * axis.dilation;
      offset += std::max<int64_t>(std::min(last, axis.input - 1), 0) * stride;
      stride *= axis.input;
      pixel /= axis.output;
    }
    return std::min(offset + pixel * stride, input_floats_);
  }

  // The region's outputs along an axis, or all the axis's if the region wraps around it.
  std::pair<int64_t, int64_t> reach(const Region& region, int axis) const {
    int64_t first = region.row, last = region.row + region.rows - 1;
    for (int inner = 2; inner > axis; --inner) {
      first /= patches_.axes[inner].output;
      last /= patches_.axes[inner].output;
    }
    const int64_t size = patches_.axes[axis].output;
    if (first / size != last / size) return {0, size};
    return {first % size, last % size + 1};
  }

  template <class Visit>
  void for_each_box(const Region& region, Visit visit) const {
    const std::pair<int64_t, int64_t> reaches[] = {reach(region, 0), reach(region, 1),
                                                   reach(region, 2)};
    Box box{};
    const auto along = [&](int axis, auto inner) {
      const auto [begin, end] = reaches[axis];
      for (int64_t at = begin; at < end; at = box[axis].end) {
        box[axis] = span_from(patches_.axes[axis], at);
        box[axis].end = std::min(box[axis].end, end);
        inner();
      }
    };
    along(0, [&] { along(1, [&] { along(2, [&] { visit(box); }); }); });
  }

  int64_t list_pixels(const Box& box, const Region& region, IndirectPixel* pixels) const {
    const auto& [d, h, w] = patches_.axes;
    const auto source = [&](int axis, int64_t output) {
      const WindowAxis& a = patches_.axes[axis];
      return output * a.stride - a.padding + box[axis].first_tap * a.dilation;
    };
    // A window of nothing but padding reads no input.
    const bool reads = box[0].taps > 0 && box[1].taps > 0 && box[2].taps > 0;
    const int64_t pixel_stride = reads ? patches_.pixel_stride : 0, step = w.stride * pixel_stride;
    const int64_t plane_pixels = h.output * w.output, end = region.row + region.rows;
    IndirectPixel* out = pixels;
    for (int64_t plane = region.row / plane_pixels; plane * plane_pixels < end; ++plane) {
      const int64_t z = plane % d.output, start = plane * plane_pixels;
      if (z < box[0].begin || z >= box[0].end) continue;
      const int64_t in_plane = reads ? plane / d.output * d.input + source(0, z) : 0;
      for (int64_t y = std::max(box[1].begin, (region.row - start) / w.output);
           y < box[1].end && start + y * w.output < end; ++y) {
        const int64_t line = start + y * w.output,
                      first = std::max(box[2].begin, region.row - line);
        const int64_t last = std::min(box[2].end, end - line);
        if (first >= last) continue;
        int64_t at = reads ? ((in_plane * h.input + source(1, y)) * w.input + source(2, first)) *
                                 pixel_stride
                           : 0;
        for (int64_t x = first; x < last; ++x, at += step) *out++ = {at, line + x};
      }
    }
    return out - pixels;
  }

  int64_t list_runs(const Box& box, TapRun* runs) const {
    const auto& [d, h, w] = patches_.axes;
    const int64_t channels = patches_.channels;
    const bool adjoin = w.dilation == 1 && channels == patches_.pixel_stride;
    const int64_t run_taps = adjoin ? box[2].taps : 1;
    TapRun* out = runs;
    for (int64_t i = 0; i < box[0].taps; ++i) {
      for (int64_t j = 0; j < box[1].taps; ++j) {
        const int64_t line = i * d.dilation * h.input + j * h.dilation;
        const int64_t tap =
            ((box[0].first_tap + i) * h.taps + box[1].first_tap + j) * w.taps + box[2].first_tap;
        for (int64_t k = 0; k < box[2].taps; k += run_taps) {
          *out++ = {.offset = (line * w.input + k * w.dilation) * patches_.pixel_stride,
                    .depth = (tap + k) * channels,
                    .length = run_taps * channels};
        }
      }
    }
    return out - runs;
  }

  // At the next line of each pixel if the tile goes on to other groups, or else a few strips on.
  void aim_prefetches(const Region& region, IndirectBlock& block) const {
    constexpr int64_t kPixelsAhead = 32;
    const auto& [d, h, w] = patches_.axes;
    block.output_ahead =
        region.columns > 1 ? std::max(panels_.width, kLineFloats) : kPixelsAhead * filters_;
    if (patches_.channels == patches_.pixel_stride || block.run_count == 0) return;
    // Of a window's taps, the last are those that no earlier window has read.
    const int64_t last =
        block.runs[block.run_count - 1].offset + std::max(patches_.channels, kLineFloats);
    for (int64_t up = 0; up < std::min({h.stride, h.input, int64_t{2}}); ++up) {
      for (int64_t back = 0; back < std::min<int64_t>(w.stride, 2); ++back) {
        block.input_ahead[block.input_ahead_count++] =
            last - (up * w.input + back) * patches_.pixel_stride;
      }
    }
  }

  void multiply(const Frame& frame, const Region& region, IndirectBlock block, bool fetches_weights,
                Lookahead& ahead) const {
    const int64_t panel_floats = depth_ * panels_.width;
    const int64_t strips = ceil_div(block.pixel_count, panels_.kernel.strip_height);
    const RegisterEpilogue epilogue = epilogue_.in_registers(frame);
    block.c_stride = filters_;
    aim_prefetches(region, block);
    for (int64_t panel = region.column; panel < region.column + region.columns; ++panel) {
      const int64_t group = panel / panels_.count, within = panel % panels_.count * panels_.width;
      const int64_t column = group * panels_.filters + within;
      block.input = frame.at<float>(input_) + (block.run_count > 0 ? group * patches_.channels : 0);
      block.weights = weights_ + panel * panel_floats;
      block.columns = std::min(panels_.width, panels_.filters - within);
      block.c = frame.at<float>(result_) + column;
      block.epilogue = offset(epilogue, 0, column);
      Lookahead weights;
      if (fetches_weights && panel + 1 < filters_ / panels_.filters * panels_.count) {
        weights = {block.weights + panel_floats, block.weights + 2 * panel_floats,
                   round_up(ceil_div(panel_floats, strips), kLineFloats)};
      }
      panels_.kernel.multiply(block, ahead, weights);
    }
  }

  Patches patches_;
  Panels panels_;
  const float* weights_;
  int64_t depth_;
  int64_t filters_;  // of all groups
  int64_t pixels_;
  int64_t input_floats_;
  Ref input_;
  Ref result_;
  PlannedEpilogue epilogue_;
  TileGrid grid_;
};

}  // namespace

bool prefers_indirect(const Context& context, ValueId conv) {
  const Node& node = context.graph[conv];
  if (!context.constants.known(node.inputs[1])) return false;
  const Dims shape = evaluate(context.graph[node.inputs[1]].type.shape, {});
  // With one tap there are no patches to copy.
  if (shape.product() == 0 || shape.product() == shape[0] * shape[1]) return false;
  if (winograd_side(context, node) > 0) return false;
  const op::Conv& op = *node.as<op::Conv>();
  const int64_t filters = shape[0] / op.groups;
  const double inside = share_inside(guess_patches(context.graph, node));
  // The driver has faster arithmetic for a conv that allows some error.
  if (op.accuracy != Accuracy::exact) return filters <= 32 || inside < 0.5;
  return filters <= 64 || inside < 0.8;
}

Step indirect_conv_step(const Context& context, const Group& group) {
  const Node& node = context.graph[group.first()];
  const auto& family = kernels<IndirectKernels>(context.isa);
  const int64_t groups = node.as<op::Conv>()->groups;
  const Dims shape = evaluate(context.graph[node.inputs[1]].type.shape, {});
  const Panels panels(family, shape[0] / groups, shape[1]);
  const auto weights = context.constants.derive<Tensor>(
      node.inputs[1], cat("indirect ", name(context.isa), ' ', groups),
      [&](const Tensor& filters) { return pack(filters, groups, panels); });
  Epilogue epilogue(context, group);
  Step step{.reads = epilogue.reads(), .packed_bytes = weights->bytes()};
  step.reads.push_back(node.inputs[0]);
  step.plan = [&node, lanes = family.lanes, panels, weights,
               epilogue = std::move(epilogue)](Planner& planner) {
    const View x = planner.dense(planner.read(node.inputs[0])), result = planner.result();
    const IndirectTask task(describe_patches(planner, node), panels, *weights, lanes, x, result,
                            epilogue.plan(planner, result), planner.threads());
    planner.emit(in_grains(
        {.kernel = "indirect conv",
         .tiles = task.grid().size(),
         .scratch_bytes = task.scratch_bytes(),
         .flops =
             2.0 * static_cast<double>(result.numel()) * static_cast<double>(weights->shape()[1]),
         .bytes = static_cast<double>(x.bytes() + weights->bytes() + result.bytes()),
         .run = task},
        task.grid().grain_size()));
  };
  return step;
}

}  // namespace fusee::detail::cpu
