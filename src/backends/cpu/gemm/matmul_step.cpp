#include "backends/cpu/gemm/plan_gemm.h"
#include "backends/cpu/gemm/weights/weights.h"
#include "runtime/planning/views.h"

namespace fusee::detail::cpu {
namespace {

Dims leading(const Dims& dims) { return Dims(std::span(dims.data(), dims.size() - 2)); }

MatrixStrides matrix_strides(const View& view) {
  return {.row = view.strides[view.strides.size() - 2], .column = view.strides.back()};
}

Dims times(Dims strides, int64_t factor) {
  for (int64_t& stride : strides) stride *= factor;
  return strides;
}

// Matrices of a that follow one another and share their b are one taller matrix.
void merge_into_rows(GemmBatch& batch, int64_t& rows, int64_t& stride) {
  while (!batch.shape.empty()) {
    if (const int64_t count = batch.shape.back(); count > 1) {
      if (batch.b.back() != 0) return;
      if (rows == 1) stride = batch.a.back();
      if (batch.a.back() != rows * stride) return;
      rows *= count;
    }
    batch.shape.pop_back();
    batch.a.pop_back();
    batch.b.pop_back();
  }
}

struct Matmul {
  Isa isa;
  ValueId a;
  ValueId b;
  std::optional<Weights> weights;  // If b is constant.
  Dims stack;                      // Its leading axes, as they are packed.
  Epilogue epilogue;

  View read_rows(Planner& planner, const Dims& b_shape) const;
  void operator()(Planner& planner) const;
};

View Matmul::read_rows(Planner& planner, const Dims& b_shape) const {
  View left = planner.read(a);
  if (!is_floating(left.dtype)) return planner.dense(left);
  if (left.dtype == f64 && left.numel() > 0) left = planner.rows(left);
  // With one matrix for all, gathering the rows costs less than reading that matrix again and
  // again.
  const int64_t matrices = leading(left.shape).product();
  const Dims as_one = {matrices * left.shape[left.shape.size() - 2], left.shape.back()};
  const bool gathers = leading(b_shape).product() == 1 && matrices > 1 &&
                       !reshaped_strides(left.shape, left.strides, as_one);
  return gathers ? planner.dense(left) : left;
}

void Matmul::operator()(Planner& planner) const {
  const View result = planner.result();
  const Dims b_shape = planner.shape(b);
  const View right = weights ? View{} : planner.read(b);
  const View left = read_rows(planner, b_shape);
  const int64_t words = result.dtype == f64 ? 2 : 1;

  GemmBatch batch{.shape = leading(result.shape)};
  batch.a = times(batch_strides(left, batch.shape), words);
  batch.b = weights ? times(broadcast_strides(stack, dense_strides(stack), batch.shape),
                            weights->packed->stride())
                    : times(batch_strides(right, batch.shape), words);
  GemmShape shape{.rows = left.shape[left.shape.size() - 2],
                  .columns = b_shape.back(),
                  .depth = left.shape.back(),
                  .c_stride = b_shape.back()};
  if (!weights) shape.b = matrix_strides(right);
  MatrixStrides rows = matrix_strides(left);
  rows.row *= words;
  merge_into_rows(batch, shape.rows, rows.row);
  plan_gemm(planner,
            {.isa = isa,
             .shape = shape,
             .input = left,
             .rows = rows,
             .packed = weights ? weights->packed->matrix(0) : nullptr,
             .unpacked = right.ref,
             .batch = batch,
             .kernel = weights               ? weights->microkernel(shape.rows)
                       : result.dtype == f64 ? float64_kernel(isa, shape.depth)
                                             : float32_kernel(isa, shape.rows, shape.depth),
             .result = result,
             .epilogue = epilogue.plan(planner, result)});
}

// A matrix that is repeated along an axis is packed once.
Dims packed_stack(const Context& context, ValueId b) {
  const Dims stack = leading(evaluate(context.graph[b].type.shape, {}));
  return stack.product() == 1 ? stack
                              : *context.constants.derive<Dims>(b, "stack", distinct_matrices);
}

}  // namespace

Step matmul_step(const Context& context, const Group& group) {
  const Node& node = context.graph[group.first()];
  Matmul matmul{.isa = context.isa,
                .a = node.inputs[0],
                .b = node.inputs[1],
                .epilogue = Epilogue(context, group)};
  Step step{.reads = matmul.epilogue.reads()};
  if (context.constants.known(matmul.b)) {
    const Weights& weights = matmul.weights.emplace(choose_weights(context, node));
    matmul.a = weights.input.value_or(matmul.a);
    matmul.stack = packed_stack(context, matmul.b);
    step.packed_bytes = weights.packed->bytes();
  } else {
    step.reads.push_back(matmul.b);
  }
  step.reads.push_back(matmul.a);
  step.plan = std::move(matmul);
  return step;
}

}  // namespace fusee::detail::cpu
