#include "backends/cpu/reduce/kernels/normalise.h"

#include "backends/cpu/steps/families.h"

namespace fusee::detail::cpu {
namespace {

// Evenly spaced rows of neighbouring elements.
struct Rows {
  Ref ref;
  int64_t count;
  int64_t columns;
  int64_t step;
};

Rows as_rows(Planner& planner, const View& x, int64_t columns) {
  const int64_t count = x.numel() / columns;
  const auto strides = reshaped_strides(x.shape, x.strides, {count, columns});
  if (strides && (*strides)[1] == 1) return {x.ref, count, columns, (*strides)[0]};
  return {planner.dense(x).ref, count, columns, columns};
}

}  // namespace

PlanFunction plan_softmax(Isa isa, const Node& node, const op::Softmax& op) {
  return [&node, &family = kernels<NormaliseKernels>(isa), axis = op.axis](Planner& planner) {
    const View x = planner.read(node.inputs[0]);
    const Ref out = planner.result().ref;
    const AroundAxis a(x.shape, axis);
    const auto count = static_cast<double>(x.numel());
    Task task{.kernel = "softmax", .flops = 5 * count, .bytes = 2.0 * x.bytes()};
    if (a.inner == 1) {
      const Rows in = as_rows(planner, x, a.length);
      emit_ranges(planner, std::move(task), in.count, count + 30.0 * in.count,
                  [&family, in, out](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                    family.softmax_rows(frame.at<float>(out) + begin * in.columns,
                                        frame.at<float>(in.ref) + begin * in.step, in.step,
                                        end - begin, in.columns);
                  });
      return;
    }
    constexpr int64_t kStrip = 64;
    const int64_t strips = pieces(a.inner, kStrip);
    emit_ranges(planner, std::move(task), a.outer * strips, count,
                [&family, a, strips, in = planner.dense(x).ref, out](
                    const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                  for (int64_t unit = begin; unit < end; ++unit) {
                    const int64_t column = unit % strips * kStrip;
                    const int64_t offset = unit / strips * a.length * a.inner + column;
                    family.softmax_columns(frame.at<float>(out) + offset,
                                           frame.at<float>(in) + offset, a.inner, a.length,
                                           std::min(+kStrip, a.inner - column));
                  }
                });
  };
}

PlanFunction plan_norm(Isa isa, const Node& node, const op::Norm& op) {
  return [&node, &op, kernel = kernels<NormaliseKernels>(isa).norm](Planner& planner) {
    const View x = planner.read(node.inputs[0]);
    const Rows in = as_rows(planner, x, x.shape.back());
    const Ref weight = planner.dense(planner.read(node.inputs[1])).ref;
    const View biases = planner.read(node.inputs[2]);
    const bool one_bias = biases.strides[0] == 0;
    const Ref bias = one_bias ? biases.ref : planner.dense(biases).ref;
    const auto count = static_cast<double>(x.numel());
    emit_ranges(planner,
                {.kernel = op.centre ? "layer norm" : "rms norm",
                 .flops = 7 * count,
                 .bytes = 2.0 * x.bytes()},
                in.count, count / 3 + 30.0 * in.count,
                [=, &op, out = planner.result().ref](const Frame& frame, int64_t begin, int64_t end,
                                                     std::byte*) {
                  kernel({frame.at<float>(out) + begin * in.columns,
                          frame.at<float>(in.ref) + begin * in.step, in.step, end - begin,
                          in.columns, frame.at<float>(weight), frame.at<float>(bias), one_bias,
                          static_cast<float>(op.epsilon), op.centre});
                });
  };
}

}  // namespace fusee::detail::cpu
