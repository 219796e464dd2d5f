#include "backends/cpu/gemm/plan_gemm.h"

#include "backends/cpu/gemm/inputs/bytes.h"
#include "backends/cpu/gemm/weights/packed_weights.h"
#include "backends/cpu/machine/cache_model.h"
#include "backends/cpu/steps/grain.h"
#include "backends/cpu/steps/ranges.h"

namespace fusee::detail::cpu {
namespace {

constexpr int64_t kWordBytes = sizeof(float);
// What one more task costs, and each word of its results that passes between cores.
constexpr double kTaskCycles = 3000;
constexpr double kPassingCycles = 0.5;
constexpr int64_t kFewRows = 16;

RowsPtr input_rows(const GemmJob& job) {
  if (const auto* patches = std::get_if<Patches>(&job.rows)) return patch_rows(job.isa, *patches);
  return strided_rows(std::get<MatrixStrides>(job.rows), {.row_words = job.kernel.element_words});
}

// Emits a task that encodes all the rows, and gives where they will lie.
Ref encode_beforehand(Planner& planner, const GemmJob& job, const RowsPtr& floats, int64_t rows,
                      int64_t depth) {
  const RowEncoding& encoding = *job.kernel.encoding;
  const int64_t stride = encoded_stride(job.kernel, depth);
  const View encoded = planner.temporary(f32, {rows, stride});
  const int64_t scratch_words = floats->scratch_words(kFewRows, depth);
  emit_ranges(planner,
              {.kernel = encoding.name,
               .scratch_bytes = scratch_words * kWordBytes,
               .bytes = static_cast<double>(job.input.bytes() + encoded.bytes())},
              rows, (floats->cycles(depth) + encoding.cycles * depth) * static_cast<double>(rows),
              [=, encode = encoding.encode, input = job.input.ref, out = encoded.ref](
                  const Frame& frame, int64_t row, int64_t end, std::byte* scratch) {
                for (const int64_t most = scratch_words > 0 ? kFewRows : rows; row < end;
                     row += most) {
                  GemmBlock block{.rows = std::min(most, end - row)};
                  floats->read(frame.at<float>(input), {row, block.rows, 0, depth},
                               reinterpret_cast<float*>(scratch), block);
                  encode({.x = block.a,
                          .x_stride = block.a_stride,
                          .rows = block.rows,
                          .depth = depth,
                          .out = frame.at<float>(out) + row * stride,
                          .out_stride = stride});
                }
              });
  return encoded.ref;
}

// The driver, and the memory that its rows come from.
struct Driver {
  Gemm gemm;
  Ref input;
};

// To the kernel that gathers patches, an encoded pixel is just so many channels.
Driver from_encoded_pixels(Planner& planner, const GemmJob& job, Patches patches) {
  const DepthLayout& layout = job.kernel.layout;
  const int64_t channels = patches.channels;
  const Ref pixels = encode_beforehand(planner, job, strided_rows({channels, 1}),
                                       job.input.numel() / channels, channels);
  GemmShape shape = job.shape;
  shape.depth = shape.depth / channels * round_up(channels, layout.unit);
  patches.channels = patches.pixel_stride = layout.row_size(channels);
  const RowsPtr rows = patch_rows(job.isa, patches, layout);
  return {Gemm(shape, rows, job.kernel, choose_tiling(shape, *rows, job.kernel, planner.threads())),
          pixels};
}

// Floats that several taps read are quantised once, by a task of their own. Bytes are dense.
Driver from_bytes(Planner& planner, const GemmJob& job) {
  const GemmShape& shape = job.shape;
  View bytes = job.input;
  if (bytes.dtype == f32) {
    bytes = planner.temporary(u8, bytes.shape);
    job.kernel.bytes->quantiser->plan(planner, job.input, bytes);
  }
  const Patches matrix{
      {{}, {}, {.input = shape.rows, .output = shape.rows}}, shape.depth, shape.depth};
  const auto* patches = std::get_if<Patches>(&job.rows);
  const RowsPtr rows = byte_rows(patches != nullptr ? *patches : matrix, *job.kernel.bytes);
  return {Gemm(shape, rows, job.kernel, choose_tiling(shape, *rows, job.kernel, planner.threads())),
          bytes.ref};
}

Driver choose_driver(Planner& planner, const GemmJob& job) {
  const auto& [isa, shape, input, source, packed, unpacked, batch, kernel, result, epilogue] = job;
  const RowsPtr floats = input_rows(job);
  const int threads = planner.threads();
  const auto* patches = std::get_if<Patches>(&source);
  if (kernel.bytes &&
      (input.dtype != f32 || (patches != nullptr && patches->channels < shape.depth))) {
    return from_bytes(planner, job);
  }
  if (!kernel.encoding) return {Gemm(shape, floats, kernel, threads), input.ref};
  if (patches != nullptr && kernel.encoding->is_gapless) {
    return from_encoded_pixels(planner, job, *patches);
  }
  // Each tile may encode its own rows, or tiles that share rows may have them encoded once.
  Gemm own(shape, floats, kernel, threads);
  const double each = floats->cycles(shape.depth) + kernel.encoding->cycles * shape.depth +
                      kPassingCycles * kernel.layout.row_size(shape.depth);
  const double once = each * static_cast<double>(shape.rows) / threads + kTaskCycles;
  if (own.grid().max_columns() >= shape.columns || once < 2 * kTaskCycles) {
    return {std::move(own), input.ref};
  }
  const RowsPtr rows = strided_rows({encoded_stride(kernel, shape.depth), 1}, kernel.layout);
  const Tiling tiling = choose_tiling(shape, *rows, kernel, threads);
  if (own.grid().cycles() <= tiling.grid.cycles() + once) return {std::move(own), input.ref};
  return {Gemm(shape, rows, kernel, tiling),
          encode_beforehand(planner, job, floats, shape.rows, shape.depth)};
}

class GemmTask {
 public:
  GemmTask(const GemmJob& job, Driver driver)
      : gemm_(std::move(driver.gemm)),
        shape_(job.shape),
        batch_(job.batch),
        input_(driver.input),
        floats_(job.input.ref),
        packed_(job.packed),
        unpacked_(job.unpacked),
        result_(job.result.ref),
        epilogue_(job.epilogue) {
    if (job.kernel.fallback) fallback_.emplace(shape_, input_rows(job), *job.kernel.fallback, 1);
  }

  const TileGrid& grid() const { return gemm_.grid(); }

  int64_t scratch_words() const {
    return round_up(gemm_.scratch_words(), kLineFloats) +
           (fallback_ ? fallback_->scratch_words(kFewRows) : 0) +
           (epilogue_.requantises() ? grid().max_rows() * shape_.c_stride : 0);
  }

  void operator()(const Frame& frame, int64_t tile, std::byte* bytes) const {
    auto* scratch = reinterpret_cast<float*>(bytes);
    if (epilogue_.requantises()) return store_bytes(frame, grid()[tile], scratch);
    const int64_t matrix = tile / grid().size();
    tile %= grid().size();
    const int64_t row = batch_.is_side_by_side ? 0 : matrix * shape_.rows;
    const int64_t column = batch_.is_side_by_side ? matrix * shape_.columns : 0;
    const auto start = [&](const Dims& strides) {
      return element_offset(matrix, batch_.shape, strides, strides.size());
    };
    const GemmOperands operands{
        .a = frame.at<float>(input_) + start(batch_.a),
        .b = (shape_.b ? frame.at<float>(unpacked_) : packed_) + start(batch_.b),
        .c = frame.at<float>(result_) +
             (row * shape_.c_stride + column) * gemm_.kernel().element_words,
        .epilogue = offset(epilogue_.in_registers(frame), row, column)};
    const GemmBlock block = gemm_.run(operands, tile, scratch);
    Region region = grid()[tile];
    if (fallback_) {
      multiply_again(frame, operands, region, block,
                     scratch + round_up(gemm_.scratch_words(), kLineFloats));
    }
    region.row += row, region.column += column;
    epilogue_.run_rest(frame, region);
  }

 private:
  // The tile's floats never leave the thread's cache. Such a product has one packed matrix.
  void store_bytes(const Frame& frame, const Region& region, float* scratch) const {
    float* floats = scratch + round_up(gemm_.scratch_words(), kLineFloats);
    gemm_.run_region({frame.at<float>(input_), packed_, floats, epilogue_.in_registers(frame)},
                     region, nullptr, scratch);
    epilogue_.run_rest(frame, region, floats);
    epilogue_.requantise(region, floats, frame.at<uint8_t>(result_), shape_.c_stride);
  }

  // The runs of rows that their encoding has flagged.
  void multiply_again(const Frame& frame, GemmOperands operands, const Region& region,
                      const GemmBlock& block, float* scratch) const {
    const auto is_flagged = [&](int64_t i) {
      return i < region.rows && block.a[i * block.a_stride + gemm_.kernel().fallback_flag] != 0;
    };
    operands.a = frame.at<float>(floats_);
    float* const c = operands.c;
    Region run = region;
    for (int64_t i = 0; i < region.rows; i += std::max<int64_t>(run.rows, 1)) {
      run.row = region.row + i, run.rows = 0;
      while (run.rows < kFewRows && is_flagged(i + run.rows)) ++run.rows;
      operands.c = c + run.row * shape_.c_stride;
      if (run.rows > 0) fallback_->run_region(operands, run, nullptr, scratch);
    }
  }

  Gemm gemm_;
  std::optional<Gemm> fallback_;
  GemmShape shape_;
  GemmBatch batch_;
  Ref input_;
  Ref floats_;
  const float* packed_;
  Ref unpacked_;
  Ref result_;
  PlannedEpilogue epilogue_;
};

// Whether each tile is one call of the microkernel, on one row that is read where it lies.
bool is_one_row(const GemmJob& job) {
  const auto* strides = std::get_if<MatrixStrides>(&job.rows);
  return job.shape.matrices == 1 && job.shape.rows == 1 && strides != nullptr &&
         strides->column == 1 && !job.kernel.encoding && !job.kernel.wants_blocks &&
         job.kernel.table == nullptr;
}

// Such a product is so short that finding a tile's bounds would show.
decltype(Task::run) one_row(const GemmJob& job, const TileGrid& grid) {
  std::vector<std::pair<Region, const float*>> tiles(grid.size());
  for (int64_t tile = 0; tile < grid.size(); ++tile) {
    const int64_t panel = grid[tile].column / job.kernel.panel_width;
    tiles[tile] = {grid[tile], job.packed + panel * job.kernel.panel_stride};
  }
  return [tiles, multiply = job.kernel.multiply, panel_stride = job.kernel.panel_stride,
          depth = job.shape.depth, a = job.input.ref, c = job.result.ref,
          epilogue = job.epilogue](const Frame& frame, int64_t tile, std::byte*) {
    const auto& [region, panels] = tiles[tile];
    multiply({.rows = 1,
              .columns = region.columns,
              .depth = depth,
              .a = frame.at<float>(a),
              .b = panels,
              .panel_stride = panel_stride,
              .c = frame.at<float>(c) + region.column,
              .epilogue = offset(epilogue.in_registers(frame), 0, region.column)});
    epilogue.run_rest(frame, region);
  };
}

}  // namespace

void plan_gemm(Planner& planner, GemmJob job) {
  GemmShape& shape = job.shape;
  shape.matrices = job.batch.shape.product();
  shape.rereads_results =
      job.kernel.wants_blocks || job.epilogue.has_rest() || job.epilogue.requantises();
  // Rows of one element have no stride along them.
  if (auto* strides = std::get_if<MatrixStrides>(&job.rows); strides && shape.depth <= 1) {
    strides->column = 1;
  }
  GemmTask tiles(job, choose_driver(planner, job));
  const TileGrid grid = tiles.grid();
  int64_t weight_matrices = 1;
  for (size_t axis = 0; axis < job.batch.b.size(); ++axis) {
    if (job.batch.b[axis] != 0) weight_matrices *= job.batch.shape[axis];
  }
  const double weight_words = static_cast<double>(weight_matrices * shape.columns) *
                              static_cast<double>(job.kernel.panel_stride) /
                              static_cast<double>(job.kernel.panel_width);
  const bool gathers = std::holds_alternative<Patches>(job.rows);
  const char* family = gathers ? "conv gemm" : "gemm";
  Task task{.kernel = cat(job.kernel.family != nullptr ? job.kernel.family : family,
                          job.kernel.name, shape.b && !gathers ? " unpacked" : ""),
            .tiles = shape.matrices * grid.size(),
            .scratch_bytes = tiles.scratch_words() * kWordBytes,
            .flops = 2 * static_cast<double>(job.result.numel()) * static_cast<double>(shape.depth),
            .bytes = static_cast<double>(job.input.bytes() + job.result.bytes()) +
                     weight_words * kWordBytes + job.epilogue.operand_bytes()};
  task.run = is_one_row(job) ? one_row(job, grid) : std::move(tiles);
  planner.emit(in_grains(std::move(task), grid.grain_size()));
}

}  // namespace fusee::detail::cpu
