// A convolution, the depthwise convolution that follows it and perhaps a pointwise one after that,
// computed a few lines of the image at a time. What lies between them is several times larger than
// what goes in and out, and never leaves the thread's L2 cache.

#include "backends/cpu/conv/conv_step.h"
#include "backends/cpu/conv/kernels/window.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/machine/cache_model.h"
#include "backends/cpu/steps/quantisation.h"
#include "backends/cpu/steps/static_operand.h"

namespace fusee::detail::cpu {
namespace {

constexpr int64_t kMostTaps = 16;   // down the image
constexpr int64_t kUsualRows = 48;  // of a product in one pass
constexpr int64_t kLeastPatchFilters = 32;

// Rough cycles.
constexpr double kPassCycles = 1000;
constexpr double kWeightCycles = 0.2;  // for a float that comes from beyond L2
constexpr double kPatchCycles = 0.5;   // for a float of a patch
constexpr double kHandOverCycles = 3;  // for a float that one task leaves in memory for the next
constexpr double kEpilogueSteps = 8;   // of the depth, that take as long as storing a tile

// Lines are counted through all the images.
struct Lines {
  int64_t begin;
  int64_t end;
};

// A product's arithmetic and the size of its weights, as shares of float32's.
struct Shares {
  double time = 1;
  double size = 1;
};

Shares shares_of(const Conv& conv) {
  const Microkernel kernel = conv.weights->microkernel(kUsualRows);
  if (!kernel.bytes) return {};
  return {static_cast<double>(kernel.panel_width) / kernel.costs.rate, 0.25};
}

struct Geometry {
  WindowAxis height;
  WindowAxis width;
  int64_t images;
  int64_t channels;  // of the depthwise convolution
  int64_t depth;     // of the product before it
  int64_t filters;   // of the product after it, or 0 if that is not part of the task
  bool gathers;      // whether the first product copies patches
  Shares first;
  Shares last;

  int64_t span() const { return (height.taps - 1) * height.dilation + 1; }

  // The input lines that an output line reads, and those between them.
  Lines under(int64_t line) const {
    const int64_t first = line / height.output * height.input;
    const int64_t top = line % height.output * height.stride - height.padding;
    return {first + std::clamp<int64_t>(top, 0, height.input),
            first + std::clamp<int64_t>(top + span(), 0, height.input)};
  }

  // The rows of the two products. The threads decide how many a pass has, so it is these that
  // choose the microkernels, which differ in their rounding.
  int64_t input_pixels() const { return images * height.input * width.input; }
  int64_t output_pixels() const { return images * height.output * width.output; }

  // How many of a tile's lines are computed together: as many as leave most of L2 to the weights,
  // but enough to pay for reading those.
  int64_t pass_lines(int64_t lines, int64_t columns) const {
    const int64_t line = (height.stride * width.input + width.output) * columns;
    const int64_t pixels = weights(columns) > l2_floats() / 4 ? 96 : 48;
    const int64_t most = std::max(l2_floats() / 8 / line, ceil_div(pixels, width.output));
    return ceil_div(lines, ceil_div(lines, most));
  }

  int64_t weights(int64_t columns) const {
    const double each =
        static_cast<double>(depth) * first.size + static_cast<double>(filters) * last.size;
    return static_cast<int64_t>(each) * columns;
  }

  double cycles(int64_t lines, int64_t columns, int lanes) const {
    const int64_t read = std::min((lines - 1) * height.stride + span(), images * height.input);
    const auto inputs = static_cast<double>(read * width.input);
    const auto outputs = static_cast<double>(lines * width.output);
    const auto passes = static_cast<double>(ceil_div(lines, pass_lines(lines, columns)));
    const double fetches = weights(columns) > l2_floats() / 2 ? passes : 1;
    const double steps = inputs * (static_cast<double>(depth) * first.time + kEpilogueSteps) +
                         outputs * (static_cast<double>(2 * height.taps * width.taps) +
                                    static_cast<double>(filters) * last.time);
    return passes * kPassCycles + steps * static_cast<double>(columns) / (2 * lanes) +
           fetches * static_cast<double>(weights(columns)) * kWeightCycles +
           inputs * static_cast<double>(depth) * (gathers ? kPatchCycles : kWeightCycles / 4);
  }

  // The rows of the grid are lines. The last product sums over all the channels.
  TileGrid grid(const GemmKernels& gemm, int threads) const {
    return TileGrid({.matrices = 1,
                     .rows = images * height.output,
                     .columns = channels,
                     .column_unit = filters > 0 ? channels : gemm.panel_width,
                     .threads = threads,
                     .cycles = [&](int64_t lines, int64_t columns) {
                       return cycles(lines, columns, gemm.lanes);
                     }});
  }
};

struct Stage {
  Gemm product;
  const float* weights;
  PlannedEpilogue epilogue;
};

std::string name_of(const Stage& stage) {
  const Microkernel& kernel = stage.product.kernel();
  return kernel.bytes ? kernel.family + kernel.name : "gemm";
}

struct SeparableTask {
  Geometry g;
  TileGrid grid;
  int64_t pass_lines;
  int64_t ring_lines;  // The first product's lines are kept in a ring of this many.
  Ref input;
  Ref result;
  Stage first;
  const WindowKernels* windows;
  const float* taps;
  PlannedEpilogue window_epilogue;
  std::optional<Stage> last;

  int64_t ring_floats() const { return staggered(ring_lines * g.width.input * g.channels); }
  int64_t pass_floats() const {
    return last ? staggered(pass_lines * g.width.output * g.channels) : 0;
  }

  void operator()(const Frame& frame, int64_t tile, std::byte* scratch) const {
    const Region region = grid[tile];
    auto* ring = reinterpret_cast<float*>(scratch);
    float* between = ring + ring_floats();
    const int64_t passes = ceil_div(region.rows, pass_lines);
    const int64_t origin = g.under(region.row).begin;
    int64_t ready = origin;
    for (int64_t pass = 0; pass < passes; ++pass) {
      const Lines lines{region.row + region.rows * pass / passes,
                        region.row + region.rows * (pass + 1) / passes};
      ready = std::max(ready, g.under(lines.begin).begin);
      for (const int64_t end = g.under(lines.end - 1).end; ready < end;) {
        const int64_t slot = (ready - origin) % ring_lines;
        const int64_t count = std::min(end - ready, ring_lines - slot);
        expand(frame, {ready * g.width.input, count * g.width.input, region.column, region.columns},
               ring + slot * g.width.input * g.channels, between + pass_floats());
        ready += count;
      }
      const int64_t line_floats = g.width.output * g.channels;
      float* out = last ? between : frame.at<float>(result) + lines.begin * line_floats;
      for (int64_t line = lines.begin; line < lines.end; ++line, out += line_floats) {
        slide(frame, {line, 1, region.column, region.columns}, ring, origin, out);
      }
      if (last) project(frame, lines, between, between + pass_floats());
    }
  }

  void expand(const Frame& frame, const Region& pixels, float* out, float* scratch) const {
    first.product.run_region({.a = frame.at<float>(input),
                              .b = first.weights,
                              .c = out,
                              .epilogue = first.epilogue.in_registers(frame)},
                             pixels, last ? last->weights : nullptr, scratch);
    first.epilogue.run_rest(frame, pixels, out);
  }

  // `origin` is the input line that went into the ring's first slot.
  void slide(const Frame& frame, const Region& line, const float* ring, int64_t origin,
             float* out) const {
    const int64_t image = line.row / g.height.output;
    const int64_t top = line.row % g.height.output * g.height.stride - g.height.padding;
    WindowLine lines[kMostTaps];
    int64_t count = 0;
    for (int64_t tap = 0; tap < g.height.taps; ++tap) {
      const int64_t y = top + tap * g.height.dilation;
      if (y < 0 || y >= g.height.input) continue;
      const int64_t slot = (image * g.height.input + y - origin) % ring_lines;
      lines[count++] = {ring + slot * g.width.input * g.channels + line.column, tap * g.width.taps};
    }
    const Region pixels{line.row * g.width.output, g.width.output, line.column, line.columns};
    const WindowRow row{
        .out = out + line.column,
        .lines = lines,
        .line_count = count,
        .begin = 0,
        .end = g.width.output,
        .channels = line.columns,
        .pixel_stride = g.channels,
        .input_stride = g.channels,
        .width = g.width.input,
        .extent = g.width.taps,
        .stride = g.width.stride,
        .dilation = g.width.dilation,
        .before = g.width.padding,
        .weights = taps + line.column,
        .epilogue = offset(window_epilogue.in_registers(frame), pixels.row, line.column),
        .cached = true};
    windows->depthwise(row)(row);
    window_epilogue.run_rest(frame, pixels, out);
  }

  void project(const Frame& frame, const Lines& lines, const float* in, float* scratch) const {
    const Stage& stage = *last;
    const Region pixels{lines.begin * g.width.output, (lines.end - lines.begin) * g.width.output, 0,
                        g.filters};
    stage.product.run_region(
        {.a = in,
         .b = stage.weights,
         .c = frame.at<float>(result) + pixels.row * g.filters,
         .epilogue = offset(stage.epilogue.in_registers(frame), pixels.row, 0)},
        {0, pixels.rows, 0, g.filters}, first.weights, scratch);
    stage.epilogue.run_rest(frame, pixels);
  }
};

struct Separable {
  Conv first;
  const Node* depthwise;
  std::shared_ptr<const Tensor> taps;
  Epilogue epilogue;
  std::optional<Conv> last;

  // Whether splitting only the lines among threads beats splitting the channels too, which leaves
  // the last product to a task of its own.
  bool takes_last(Geometry g, int threads) const {
    const auto& gemm = kernels<GemmKernels>(first.isa);
    const double joined = g.grid(gemm, threads).cycles();
    const int64_t pixels = g.output_pixels();
    const Gemm product = last_gemm(g, pixels, threads);
    g.filters = 0;
    const double handed_over = static_cast<double>(pixels * g.channels) * kHandOverCycles / threads;
    return joined <= g.grid(gemm, threads).cycles() + handed_over + product.grid().cycles();
  }

  Gemm last_gemm(const Geometry& g, int64_t pixels, int threads) const {
    return {{.rows = pixels, .columns = g.filters, .depth = g.channels, .c_stride = g.filters},
            strided_rows({g.channels, 1}),
            last->weights->microkernel(g.output_pixels()),
            threads};
  }

  void operator()(Planner& planner) const {
    const View input = planner.dense(planner.read(first.input()));
    const Patches patches = describe_patches(planner, *first.node);
    const Patches window = describe_patches(planner, *depthwise);
    const View result = planner.result();
    Geometry g{.height = window.axes[1],
               .width = window.axes[2],
               .images = result.shape[0],
               .channels = window.pixel_stride,
               .depth = planner.shape(first.node->inputs[1]).product() / window.pixel_stride,
               .filters = last ? result.shape.back() : 0,
               .gathers = !is_pointwise(patches),
               .first = shares_of(first),
               .last = last ? shares_of(*last) : Shares{}};
    if (!last || takes_last(g, planner.threads())) return emit(planner, g, input, result);
    g.filters = 0;
    const View between = planner.temporary(f32, planner.shape(last->node->inputs[0]));
    emit(planner, g, input, between);
    last->plan(planner, between, result);
  }

  void emit(Planner& planner, const Geometry& g, const View& input, const View& result) const {
    const TileGrid grid = g.grid(kernels<GemmKernels>(first.isa), planner.threads());
    const int64_t pass_lines =
        g.pass_lines(grid.max_rows(), std::min(grid.max_columns(), g.channels));
    // Between two images the window may jump further than its stride.
    const int64_t jump =
        std::max(g.height.stride, g.height.input - (g.height.output - 1) * g.height.stride);
    const int64_t reach = (pass_lines - 1) * g.height.stride + g.span() +
                          ceil_div(pass_lines - 1, g.height.output) * (jump - g.height.stride);
    // A wide dilation or stride reaches mostly padding.
    const int64_t ring_lines = std::min(reach, g.images * g.height.input);
    const Patches patches = describe_patches(planner, *first.node);
    const GemmShape shape{.rows = std::max<int64_t>(ring_lines * g.width.input, 1),
                          .columns = g.channels,
                          .depth = g.depth,
                          .c_stride = g.channels};
    const RowsPtr rows =
        g.gathers ? patch_rows(first.isa, patches) : strided_rows({patches.pixel_stride, 1});
    // Epilogues want a view for its shape, and are told each time where its rows lie.
    const auto shaped = [&](const Node& node) {
      return View{result.ref, f32, evaluate(node.type.shape, planner.symbols()), {}};
    };
    SeparableTask task{.g = g,
                       .grid = grid,
                       .pass_lines = pass_lines,
                       .ring_lines = ring_lines,
                       .input = input.ref,
                       .result = result.ref,
                       .first = {Gemm(shape, rows, first.weights->microkernel(g.input_pixels()), 1),
                                 first.weights->packed->matrix(0),
                                 first.epilogue.plan(planner, shaped(*first.node))},
                       .windows = &kernels<WindowKernels>(first.isa),
                       .taps = taps->data<float>(),
                       .window_epilogue = epilogue.plan(planner, shaped(*depthwise))};
    std::string name = cat(name_of(task.first), ", depthwise ", g.height.taps, 'x', g.width.taps);
    if (last && g.filters > 0) {
      task.last.emplace(last_gemm(g, pass_lines * g.width.output, 1),
                        last->weights->packed->matrix(0), last->epilogue.plan(planner, result));
      name += ", " + name_of(*task.last);
    }
    const auto expanded = static_cast<double>(shaped(*first.node).numel());
    const auto filtered = static_cast<double>(shaped(*depthwise).numel());
    const int64_t floats =
        task.ring_floats() + task.pass_floats() +
        std::max(task.first.product.scratch_words(shape.rows),
                 task.last ? task.last->product.scratch_words(pass_lines * g.width.output) : 0);
    planner.emit(
        {.kernel = std::move(name),
         .tiles = grid.size(),
         .scratch_bytes = floats * int64_t{sizeof(float)},
         .flops = 2 * (expanded * static_cast<double>(g.depth) +
                       filtered * static_cast<double>(g.height.taps * g.width.taps + g.filters)),
         .bytes = static_cast<double>(input.bytes() + result.bytes() +
                                      g.weights(g.channels) * sizeof(float)),
         .run = std::move(task)});
  }
};

// Whether a group starts with a two-dimensional conv that has constant filters.
bool has_constant_filters(const Context& context, const Group& group) {
  const Node& node = context.graph[group.first()];
  return node.is<op::Conv>() && node.type.rank() == 4 && anchors(context.graph, group.first()) &&
         context.constants.known(node.inputs[1]);
}

// Of the convolutions with quantised filters, those that quantise floats for a single tap.
bool is_direct(const Context& context, const Group& group) {
  const Graph& graph = context.graph;
  const Node& node = graph[group.first()];
  if (!has_constant_filters(context, group) || node.as<op::Conv>()->groups != 1) return false;
  if (!find_quantised_weight(graph, node)) return winograd_side(context, node) == 0;
  const Shape& filters = graph[node.inputs[1]].type.shape;
  return find_static_operand(graph, node) && graph[node.inputs[0]].is<op::Quantise>() &&
         filters[2] == 1 && filters[3] == 1;
}

bool is_pointwise(const Graph& graph, const Node& conv) {
  const op::Sliding& sliding = conv.as<op::Conv>()->sliding;
  const Shape& filters = graph[conv.inputs[1]].type.shape;
  return filters[2] == 1 && filters[3] == 1 && sliding.stride == Ints{1, 1} &&
         sliding.before == Shape{0, 0} && sliding.after == Shape{0, 0};
}

// How many groups the step can take.
size_t count_groups(const Context& context, std::span<const Group> chain) {
  const Graph& graph = context.graph;
  const auto continues = [&](size_t i) {
    return i < chain.size() && has_constant_filters(context, chain[i]) &&
           graph[chain[i].first()].inputs[0] == chain[i - 1].result();
  };
  if (!continues(1) || !is_depthwise(graph, chain[1].first()) || !is_direct(context, chain[0]) ||
      graph[graph[chain[1].first()].inputs[1]].type.shape[2].range().max > kMostTaps) {
    return 1;
  }
  // So few filters do not pay for a copy of the patches, and their image is small anyway.
  const Node& first = graph[chain[0].first()];
  if (!is_pointwise(graph, first) && first.type.shape.back().range().max < kLeastPatchFilters)
    return 1;
  // The last product does its own `quantise`.
  const size_t last = chain.size() > 2 && graph[chain[2].first()].is<op::Quantise>() ? 3 : 2;
  const bool projects = continues(last) && is_direct(context, chain[last]) &&
                        is_pointwise(graph, graph[chain[last].first()]) &&
                        (last == 2 || find_static_operand(graph, graph[chain[last].first()]));
  return projects ? last + 1 : 2;
}

}  // namespace

std::optional<Step> separable_step(const Context& context, std::span<const Group>& chain) {
  const size_t count = count_groups(context, chain);
  if (count == 1) return std::nullopt;
  chain = chain.first(count);
  const Node& depthwise = context.graph[chain[1].first()];
  Separable separable{.first = Conv(context, chain[0]),
                      .depthwise = &depthwise,
                      .taps = depthwise_filters(context, depthwise.inputs[1]),
                      .epilogue = Epilogue(context, chain[1])};
  Step step{.reads = {separable.first.input()},
            .packed_bytes = separable.first.weights->packed->bytes() + separable.taps->bytes()};
  const auto add_reads = [&](const Epilogue& epilogue) {
    std::ranges::copy(epilogue.reads(), std::back_inserter(step.reads));
  };
  add_reads(separable.first.epilogue);
  add_reads(separable.epilogue);
  if (chain.size() > 2) {
    const Conv& last = separable.last.emplace(context, chain.back());
    add_reads(last.epilogue);
    step.packed_bytes += last.weights->packed->bytes();
  }
  step.plan = std::move(separable);
  return step;
}

}  // namespace fusee::detail::cpu
