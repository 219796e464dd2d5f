// The everyday arithmetic of complex64, as in rotary embeddings and spectral filters.

#include <array>
#include <bit>
#include <cstring>

#include "backends/cpu/elementwise/planes.h"
#include "backends/cpu/steps/families.h"

namespace fusee::detail::cpu {
namespace {

using Number = std::array<float, 2>;
using Two [[gnu::vector_size(16)]] = float;

Two load_two(const Number* first, int64_t step) {
  using Bits [[gnu::vector_size(16)]] = uint64_t;
  return std::bit_cast<Two>(
      Bits{std::bit_cast<uint64_t>(first[0]), std::bit_cast<uint64_t>(first[step])});
}

template <Fn fn>
Two combined(Two a, Two b) {
  if constexpr (fn == Fn::add) return a + b;
  if constexpr (fn == Fn::sub) return a - b;
  return Two{a[0], a[0], a[2], a[2]} * b +
         Two{a[1], a[1], a[3], a[3]} * Two{b[1], b[0], b[3], b[2]} * Two{-1, 1, -1, 1};
}

template <Fn fn>
void combine_block(const Planes& planes, const Block& block, Number* out, const Number* a,
                   const Number* b) {
  const Planes::Layout &to = planes.layouts[0], &left = planes.layouts[1],
                       &right = planes.layouts[2];
  out += planes.offset(to, block), a += planes.offset(left, block),
      b += planes.offset(right, block);
  const int64_t a_step = left.column_step, b_step = right.column_step, columns = block.columns;
  for (int64_t row = 0; row < block.rows; ++row) {
    int64_t i = 0;
    if (a_step == 1 && b_step == 1) {
#pragma GCC unroll 2
      for (; i + 2 <= columns; i += 2) {
        Two x, y;
        std::memcpy(&x, a + i, sizeof(x));
        std::memcpy(&y, b + i, sizeof(y));
        x = combined<fn>(x, y);
        std::memcpy(out + i, &x, sizeof(x));
      }
    }
    for (; i + 2 <= columns; i += 2) {
      const Two two =
          combined<fn>(load_two(a + i * a_step, a_step), load_two(b + i * b_step, b_step));
      std::memcpy(out + i, &two, sizeof(two));
    }
    if (i < columns) {
      const Two two = combined<fn>(load_two(a + i * a_step, 0), load_two(b + i * b_step, 0));
      std::memcpy(out + i, &two, sizeof(Number));
    }
    out += to.row_step, a += left.row_step, b += right.row_step;
  }
}

// A function of each element, which is a float or a `Number`.
template <class T, class F>
PlanFunction plan_each(const Node& node, F function) {
  return [&node, function](Planner& planner) {
    const View x = planner.dense(planner.read(node.inputs[0])), out = planner.result();
    emit_ranges(planner,
                {.kernel = cat("complex ", op_name(node.op)),
                 .bytes = static_cast<double>(x.bytes() + out.bytes())},
                out.numel(), static_cast<double>(out.numel()),
                [function, from = x.ref, to = out.ref](const Frame& frame, int64_t begin,
                                                       int64_t end, std::byte*) {
                  std::transform(frame.at<T>(from) + begin, frame.at<T>(from) + end,
                                 frame.at<Number>(to) + begin, function);
                });
  };
}

}  // namespace

PlanFunction plan_complex(const Context& context, const Node& node) {
  if (node.type.dtype == c64 && node.is(Fn::conj)) {
    return plan_each<Number>(node, [](Number z) { return Number{z[0], -z[1]}; });
  }
  if (node.type.dtype == c64 && node.is<op::Convert>() &&
      context.graph[node.inputs[0]].type.dtype == f32) {
    return plan_each<float>(node, [](float x) { return Number{x, 0}; });
  }
  if (node.type.dtype != c64 || !(node.is(Fn::add) || node.is(Fn::sub) || node.is(Fn::mul)))
    return {};
  const auto kernel = node.is(Fn::add)   ? combine_block<Fn::add>
                      : node.is(Fn::sub) ? combine_block<Fn::sub>
                                         : combine_block<Fn::mul>;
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
