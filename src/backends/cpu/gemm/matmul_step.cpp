#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/kernels/row_product.h"
#include "backends/cpu/gemm/weights/packed_weights.h"
#include "backends/cpu/machine/cache_model.h"
#include "backends/cpu/steps/grain.h"
#include "backends/cpu/steps/steps.h"
#include "runtime/planning/views.h"

namespace fusee::detail::cpu {
namespace {

Dims leading(const Dims& dims) { return Dims(std::span(dims.data(), dims.size() - 2)); }

MatrixStrides matrix_strides(const View& view) {
  return {.row = view.strides[view.strides.size() - 2], .column = view.strides.back()};
}

// Packed weights, and where each index of b's leading axes finds its matrix.
struct Weights {
  PackedWeights packed;
  Dims strides;
};

Weights pack(const Context& context, const Tensor& b) {
  // A matrix that is repeated along an axis is packed once.
  Dims shape = b.shape();
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    if (b.strides()[axis] == 0 && shape[axis] > 1) shape[axis] = 1;
  }
  PackedWeights packed =
      pack_matrices(context.isa, context.threads, Tensor(f32, shape, b.strides(), b.data()));
  Dims strides =
      broadcast_strides(leading(shape), dense_strides(leading(shape)), leading(b.shape()));
  for (int64_t& stride : strides) stride *= packed.stride();
  return {std::move(packed), strides};
}

// The leading axes of the result, and each operand's strides along them.
struct Batch {
  Dims shape;
  Dims a;
  Dims b;
};

// Matrices of a that follow one another and share their b are one taller matrix.
void merge_into_rows(Batch& batch, ProductShape& product) {
  while (!batch.shape.empty()) {
    if (const int64_t count = batch.shape.back(); count > 1) {
      if (batch.b.back() != 0) return;
      if (product.rows == 1) product.a.row = batch.a.back();
      if (batch.a.back() != product.rows * product.a.row) return;
      product.rows *= count;
    }
    batch.shape.pop_back();
    batch.a.pop_back();
    batch.b.pop_back();
  }
}

// One row times weights that stay in L2. From memory, several panels at once come sooner.
bool is_cached_row(const ProductShape& shape) {
  constexpr int64_t kLargestCached = 1 << 18;
  return shape.matrices == 1 && shape.rows == 1 && shape.a.column == 1 &&
         shape.depth * shape.columns <= std::min(2 * l2_floats(), kLargestCached);
}

// Such a product needs no blocks, and is so short that finding a tile's bounds would show.
decltype(Task::run) cached_row(Isa isa, const TileGrid& grid, int64_t depth, Ref a, const float* b,
                               Ref c, const PlannedEpilogue& finish) {
  std::vector<Region> regions(grid.size());
  for (int64_t tile = 0; tile < grid.size(); ++tile) regions[tile] = grid[tile];
  return [=, multiply = kernels<RowProductKernels>(isa).multiply,
          panel_stride = depth * kernels<GemmKernels>(isa).panel_width](const Frame& frame,
                                                                        int64_t tile, std::byte*) {
    const Region& region = regions[tile];
    multiply({.rows = 1,
              .columns = region.columns,
              .depth = depth,
              .a = frame.at<float>(a),
              .b = b + region.column * depth,
              .panel_stride = panel_stride,
              .c = frame.at<float>(c) + region.column,
              .finish = offset(finish.in_registers(frame), 0, region.column)});
    finish.run_rest(frame, region);
  };
}

struct Matmul {
  Isa isa;
  ValueId a;
  ValueId b;
  std::shared_ptr<const Weights> weights;  // if b is constant
  Epilogue epilogue;

  void operator()(Planner& planner) const;
};

void Matmul::operator()(Planner& planner) const {
  const View result = planner.result();
  const Dims b_shape = planner.shape(b);
  const View right = weights ? View{} : planner.read(b);
  View left = planner.read(a);
  // With one matrix for all, gathering the rows costs less than reading that matrix again and
  // again.
  if (leading(b_shape).product() == 1 && leading(left.shape).product() > 1 &&
      !reshaped_strides(left.shape, left.strides,
                        {result.numel() / b_shape.back(), left.shape.back()})) {
    left = planner.dense(left);
  }

  Batch batch{.shape = leading(result.shape)};
  batch.a = batch_strides(left, batch.shape);
  batch.b = broadcast_strides(leading(b_shape), weights ? weights->strides : leading(right.strides),
                              batch.shape);
  ProductShape shape{.rows = left.shape[left.shape.size() - 2],
                     .columns = b_shape.back(),
                     .depth = left.shape.back(),
                     .a = matrix_strides(left),
                     .c_stride = b_shape.back()};
  if (!weights) shape.b = matrix_strides(right);
  merge_into_rows(batch, shape);
  shape.matrices = batch.shape.product();

  const TiledProduct product(isa, shape, planner.threads());
  const PlannedEpilogue finish = epilogue.plan(planner, result);
  const PackedWeights* packed = weights ? &weights->packed : nullptr;
  Task task{.kernel = packed != nullptr ? "gemm" : "gemm unpacked",
            .tiles = shape.matrices * product.grid().size(),
            .scratch_bytes = product.scratch_floats() * int64_t{sizeof(float)},
            .flops = 2 * static_cast<double>(result.numel()) * static_cast<double>(shape.depth),
            .bytes = static_cast<double>(left.bytes() + b_shape.product() * sizeof(float) +
                                         result.bytes()) +
                     finish.operand_bytes(),
            .run = [product, finish, batch, packed, rows = shape.rows, columns = shape.columns,
                    a = left.ref, b = right.ref,
                    c = result.ref](const Frame& frame, int64_t tile, std::byte* scratch) {
              const int64_t matrix = tile / product.grid().size();
              tile %= product.grid().size();
              const auto at = [&](const Dims& strides) {
                return element_offset(matrix, batch.shape, strides, strides.size());
              };
              product.run(
                  {.a = frame.at<float>(a) + at(batch.a),
                   .b = (packed != nullptr ? packed->matrix(0) : frame.at<float>(b)) + at(batch.b),
                   .c = frame.at<float>(c) + matrix * rows * columns,
                   .finish = offset(finish.in_registers(frame), matrix * rows, 0)},
                  tile, reinterpret_cast<float*>(scratch));
              Region region = product.grid()[tile];
              region.row += matrix * rows;
              finish.run_rest(frame, region);
            }};
  if (packed != nullptr && is_cached_row(shape)) {
    task.run = cached_row(isa, product.grid(), shape.depth, left.ref, packed->matrix(0), result.ref,
                          finish);
  }
  planner.emit(in_grains(std::move(task), product.grid().grain_size()));
}

}  // namespace

Step matmul_step(const Context& context, const Group& group) {
  const Node& node = context.graph[group.first()];
  Matmul matmul{.isa = context.isa,
                .a = node.inputs[0],
                .b = node.inputs[1],
                .epilogue = Epilogue(context, group)};
  Step step{.reads = matmul.epilogue.reads()};
  step.reads.push_back(matmul.a);
  if (context.constants.known(matmul.b)) {
    matmul.weights =
        context.constants.derive<Weights>(matmul.b, cat("panels ", name(context.isa)),
                                          [&](const Tensor& b) { return pack(context, b); });
    step.packed_bytes = matmul.weights->packed.bytes();
  } else {
    step.reads.push_back(matmul.b);
  }
  step.plan = std::move(matmul);
  return step;
}

}  // namespace fusee::detail::cpu
