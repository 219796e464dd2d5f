#include "aten/spatial.h"
#include "aten/table.h"
#include "aten/windows.h"

namespace fusee::detail::aten {
namespace {

op::Sliding sliding_of(const Call& call, Value weight) {
  const int axes = weight.rank() - 2;
  op::Sliding sliding{.stride = fixed(per_axis(call["stride"], axes, {1})),
                      .dilation = fixed(per_axis(call["dilation"], axes, {1}))};
  if (!call["padding"].is_text()) {
    sliding.before = sliding.after = per_axis(call["padding"], axes, {0});
    return sliding;
  }
  for (int axis = 0; axis < axes; ++axis) {
    const bool same = call["padding"].text() == "same";
    const Size total = same ? (weight.size(axis + 2) - 1) * sliding.dilation[axis] : 0;
    sliding.before.push_back(floor_div(total, 2));
    sliding.after.push_back(total - sliding.before.back());
  }
  return sliding;
}

// [N, pixels, C] times each tap of a transposed weight: [N, pixels, taps, O].
Value products_with_taps(Value x, Value weight, int64_t groups) {
  const Size channels = floor_div(weight.size(0), groups), filters = weight.size(1);
  const Size taps = product(last_sizes(weight, weight.rank() - 2));
  // [groups, channels, taps, filters]
  weight = swap_axes(reshape(weight, {groups, channels, filters, taps}), 2, 3);
  if (groups == 1) {
    return split_axis(matmul(x, reshape(weight, {channels, taps * filters})), 2, {taps, filters});
  }
  if (channels == 1) {
    return flatten(split_axis(x, 2, {1, groups, 1}) * swap_axes(squeeze(weight, {1}), 0, 1), 3, 4);
  }
  const Value each =
      matmul(swap_axes(split_axis(x, 2, {groups, channels}), 1, 2), flatten(weight, 2, 3));
  return flatten(move_axis(split_axis(each, 3, {taps, filters}), 1, 3), 3, 4);
}

// With unit strides, a transposed convolution is an ordinary one with the taps reversed.
Value reversed_filters(Value weight, int64_t groups) {
  for (int axis = 2; axis < weight.rank(); ++axis) {
    weight = slice(weight, axis, weight.size(axis) - 1, weight.size(axis), -1);
  }
  weight = split_axis(weight, 0, {groups, floor_div(weight.size(0), groups)});
  return flatten(swap_axes(weight, 1, 2), 0, 1);
}

// A product and then an overlap-add, which unlike spreading the input out multiplies no zeros.
Value transposed(const Call& call, const op::Conv& conv, Value x, Value weight) {
  const int axes = weight.rank() - 2;
  const op::Sliding& sliding = conv.sliding;
  const Shape extra = per_axis(call["output_padding"], axes, {0});
  const Ints extents = fixed(last_sizes(weight, axes));
  std::vector<WindowAxis> windows;
  Shape sizes;
  op::Conv plain = conv;
  bool is_plain = true;
  for (int i = 0; i < axes; ++i) {
    const Size margin = (extents[i] - 1) * sliding.dilation[i] - sliding.before[i];
    sizes.push_back((x.size(i + 1) - 1) * sliding.stride[i] + 1 + margin - sliding.before[i] +
                    extra[i]);
    windows.push_back({sizes[i], extents[i], sliding.stride[i], sliding.dilation[i],
                       sliding.before[i], x.size(i + 1)});
    plain.sliding.before[i] = margin;
    plain.sliding.after[i] = margin + extra[i];
    // A result that is larger than the input would be mostly products with padding at its rim.
    is_plain = is_plain && sliding.stride[i] == 1 && always(less_equal(0, margin)) &&
               always(less_equal(sizes[i], x.size(i + 1)));
  }
  if (is_plain) return emit(plain, {x, reversed_filters(weight, conv.groups)});
  const Value products = products_with_taps(flatten(x, 1, axes), weight, conv.groups);
  return split_axis(overlap_add(flatten(products, 1, 2), 1, windows, false), 1, sizes);
}

Value convolution(const Call& call, bool is_transposed) {
  call.ignore({"output_padding", "benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});
  const Value weight = widen(call["weight"].tensor());
  const op::Conv conv{sliding_of(call, weight), call["groups"].integer()};
  return in_channels_last(call.self(), weight.rank() - 2, [&](Value x) {
    const Value result =
        is_transposed ? transposed(call, conv, widen(x), weight) : emit(conv, {widen(x), weight});
    return convert(call.has("bias") ? result + widen(call["bias"].tensor()) : result, x.dtype());
  });
}

const Family family([](Table& table) {
  table.add("conv1d conv2d conv3d _convolution_mode",
            [](const Call& call) { return convolution(call, false); });
  table.add("conv_transpose1d conv_transpose2d conv_transpose3d",
            [](const Call& call) { return convolution(call, true); });
  table.add("convolution _convolution",
            [](const Call& call) { return convolution(call, call["transposed"].flag()); });
  table.add("conv_tbc", [](const Call& call) {
    const Size padding = call["pad"].size();
    const Value result =
        emit(op::Conv{{{1}, {1}, {padding}, {padding}}},
             {swap_axes(call.self(), 0, 1), swap_axes(call["weight"].tensor(), 0, 2)});
    return swap_axes(result + call["bias"].tensor(), 0, 1);
  });
});

}  // namespace
}  // namespace fusee::detail::aten
