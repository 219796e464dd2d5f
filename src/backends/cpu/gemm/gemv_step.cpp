// Matrices times one column each, which would fill a single lane of the product's register tile.

#include "backends/cpu/elementwise/elementwise_program.h"
#include "backends/cpu/gemm/kernels/gemv.h"
#include "backends/cpu/gemm/weights/packed_weights.h"
#include "backends/cpu/steps/families.h"
#include "runtime/planning/views.h"

namespace fusee::detail::cpu {
namespace {

// Long rows are summed in chunks, which keeps the sums accurate and gives threads work.
constexpr int64_t kChunk = 8192;
constexpr int64_t kRows = 16;

void add_chunks(Planner& planner, const View& partial, const View& result) {
  const int64_t chunks = partial.shape[0], count = result.numel();
  emit_ranges(planner, {.kernel = "gemv", .bytes = static_cast<double>(partial.bytes())}, count,
              static_cast<double>(partial.numel()),
              [=, in = partial.ref, out = result.ref](const Frame& frame, int64_t begin,
                                                      int64_t end, std::byte*) {
                for (int64_t i = begin; i < end; ++i) {
                  double sum = 0;
                  for (int64_t k = 0; k < chunks; ++k) sum += frame.at<float>(in)[k * count + i];
                  frame.at<float>(out)[i] = static_cast<float>(sum);
                }
              });
}

void plan_gemv(Planner& planner, const GemvKernels& family, const View& a, View x,
               const View& result) {
  const size_t last = x.shape.size() - 1;
  std::swap(x.shape[last - 1], x.shape[last]);
  std::swap(x.strides[last - 1], x.strides[last]);
  if (x.numel() > 0) x = planner.rows(x);
  const Dims batch(std::span(result.shape.data(), result.shape.size() - 2));
  const int64_t rows = a.shape[a.shape.size() - 2], stride = a.strides[a.shape.size() - 2];
  const int64_t depth = a.shape.back(), chunks = std::max<int64_t>(pieces(depth, kChunk), 1);
  const int64_t bands = pieces(rows, kRows), matrices = batch.product();
  const View sums = chunks == 1 ? result : planner.temporary(f32, {chunks, result.numel()});
  const double flops = 2 * static_cast<double>(result.numel()) * static_cast<double>(depth);
  emit_ranges(
      planner, {.kernel = "gemv", .flops = flops, .bytes = distinct_bytes(a) + distinct_bytes(x)},
      chunks * matrices * bands, flops / 16,
      [=, &family, a_steps = batch_strides(a, batch), x_steps = batch_strides(x, batch),
       left = a.ref, right = x.ref,
       out = sums.ref](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
        for (int64_t unit = begin; unit < end; ++unit) {
          const int64_t row = unit % bands * kRows, matrix = unit / bands % matrices;
          const int64_t k = unit / bands / matrices * kChunk;
          const auto at = [&](Ref ref, const Dims& steps) {
            return frame.at<float>(ref) + element_offset(matrix, batch, steps, batch.size()) + k;
          };
          family.multiply(frame.at<float>(out) + unit / bands * rows + row,
                          at(left, a_steps) + row * stride, stride, std::min(kRows, rows - row),
                          at(right, x_steps), std::min(kChunk, depth - k));
        }
      });
  if (chunks > 1) add_chunks(planner, sums, result);
}

}  // namespace

std::optional<Step> gemv_step(const Context& context, const Group& group) {
  const Node& node = context.graph[group.first()];
  if (!node.is<op::Matmul>() || node.type.dtype != f32 || node.type.shape.back() != 1)
    return std::nullopt;
  if (context.constants.known(node.inputs[1])) return std::nullopt;
  ElementwiseProgram epilogue(context, std::span(group.nodes).subspan(1), group.first());
  Step step{.reads = epilogue.reads()};
  step.reads.insert(step.reads.end(), node.inputs.begin(), node.inputs.end());
  step.plan = [&node, &family = kernels<GemvKernels>(context.isa),
               epilogue = std::move(epilogue)](Planner& planner) {
    const View result = planner.result(), a = planner.read(node.inputs[0]);
    plan_gemv(planner, family, a.numel() > 0 ? planner.rows(a) : a, planner.read(node.inputs[1]),
              result);
    epilogue.emit(planner, result);
  };
  return step;
}

}  // namespace fusee::detail::cpu
