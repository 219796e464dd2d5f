// The everyday arithmetic of complex64, as in rotary embeddings and spectral filters.

#include "backends/cpu/planes.h"
#include "backends/cpu/single/families.h"
#include "eval/arithmetic.h"

namespace fusee::detail::cpu {
namespace {

using Number = std::complex<float>;

template <Number (*function)(Number, Number)>
void combine_block(const Planes& planes, const Block& block, Number* out, const Number* a,
                   const Number* b) {
  const Planes::Layout &to = planes.layouts[0], &left = planes.layouts[1],
                       &right = planes.layouts[2];
  out += planes.offset(to, block), a += planes.offset(left, block),
      b += planes.offset(right, block);
  const int64_t a_step = left.column_step, b_step = right.column_step, columns = block.columns;
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) out[i] = function(a[i * a_step], b[i * b_step]);
    out += to.row_step, a += left.row_step, b += right.row_step;
  }
}

}  // namespace

PlanFunction plan_complex(const Node& node) {
  if (node.type.dtype != c64 || !(node.is(Fn::add) || node.is(Fn::sub) || node.is(Fn::mul)))
    return {};
  const auto kernel = node.is(Fn::add)   ? combine_block<eval::plus<Number>>
                      : node.is(Fn::sub) ? combine_block<eval::minus<Number>>
                                         : combine_block<eval::times<Number>>;
  return [&node, kernel](Planner& planner) {
    const View a = planner.read(node.inputs[0]);
    const View b = planner.read(node.inputs[1]);
    const View out = planner.result();
    Dims shape = out.shape;
    std::vector<Dims> strides = {dense_strides(shape), broadcast_strides(a.shape, a.strides, shape),
                                 broadcast_strides(b.shape, b.strides, shape)};
    merge_axes(shape, strides);
    const Planes planes = planes_in_order(shape, std::move(strides));
    const Blocks blocks(planes, 2048);
    emit_ranges(planner, {.kernel = cat("complex ", op_name(node.op)), .bytes = 3.0 * out.bytes()},
                blocks.count(), 2.0 * out.numel(),
                [=](const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                  blocks.for_each(begin, end, [&](const Block& block) {
                    kernel(planes, block, frame.at<Number>(out.ref), frame.at<Number>(a.ref),
                           frame.at<Number>(b.ref));
                  });
                });
  };
}

}  // namespace fusee::detail::cpu
