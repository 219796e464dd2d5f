// Moving patches of pixels into the channels, and back.
#include "aten/spatial.h"
#include "aten/table.h"
#include "aten/windows.h"

namespace fusee::detail::aten {
namespace {

std::vector<WindowAxis> windows_over(const Call& call, const Shape& sizes) {
  const auto pair = [&](std::string_view name) { return fixed(per_axis(call[name], 2, {})); };
  const Ints extent = pair("kernel_size"), stride = pair("stride");
  const Ints dilation = pair("dilation"), padding = pair("padding");
  std::vector<WindowAxis> windows;
  for (int i = 0; i < 2; ++i) {
    const Size room = sizes[i] + 2 * padding[i] - dilation[i] * (extent[i] - 1) - 1;
    call.graph().require(less_equal(0, room), "the window fits in the padded image");
    windows.push_back(
        {sizes[i], extent[i], stride[i], dilation[i], padding[i], floor_div(room, stride[i]) + 1});
  }
  return windows;
}

Value unfold(const Call& call) {
  Value x = call.self();
  const int height = x.rank() - 2;
  const std::vector<WindowAxis> windows = windows_over(call, last_sizes(x, 2));
  Shape padding(x.rank(), 0);
  padding[height] = windows[0].before, padding.back() = windows[1].before;
  if (padding != Shape(x.rank(), 0)) x = emit(op::Pad{padding, padding}, {x, scalar_like(x, 0)});
  const WindowAxis &down = windows[0], &across = windows[1];
  std::vector<Value> taps;
  for (int64_t i = 0; i < across.extent; ++i) {
    const Value columns = slice(x, height + 1, i * across.dilation, across.count, across.stride);
    taps.push_back(unsqueeze(columns, height));
  }
  // [..., C, tap across, tap down, rows, columns]
  const Value rows = tap_positions(call.graph(), down) + size_value(call.graph(), down.before);
  x = emit(op::Take{height + 1}, {concat(taps, height), rows});
  x = flatten(swap_axes(x, height, height + 1), height + 2, height + 3);
  return flatten(x, height - 1, height + 1);
}

Value fold(const Call& call) {
  const Shape sizes = per_axis(call["output_size"], 2, {});
  const std::vector<WindowAxis> windows = windows_over(call, sizes);
  const Value x = call.self();
  const int64_t taps = windows[0].extent * windows[1].extent;
  Shape shape = x.shape();
  shape[x.rank() - 2] = floor_div(x.size(-2), taps);
  shape.back() = windows[0].count * windows[1].count * taps;
  const Value counted = reshape(is_floating(x.dtype()) ? x : convert(x, f32), shape);
  if (is_complex(x.dtype())) unsupported("complex numbers");
  const int last = x.rank() - 1;
  return convert(split_axis(overlap_add(counted, last, windows, true), last, sizes), x.dtype());
}

// Splits [N, C, H, W] into six axes, and merges them in another order. `to` lists them for each
// axis of the result.
Value regroup(Value x, const Shape& split, std::vector<Axes> to) {
  const bool channels_last = lies_channels_last(x);
  if (channels_last) std::rotate(to.begin() + 1, to.begin() + 2, to.end());
  Axes order;
  Shape shape;
  for (const Axes& group : to) {
    order.insert(order.end(), group.begin(), group.end());
    shape.emplace_back(1);
    for (const int axis : group) shape.back() = shape.back() * split[axis];
  }
  const Value result = reshape(transpose(reshape(x, split), order), shape);
  return channels_last ? move_axis(result, 3, 1) : result;
}

Value shuffle_pixels(const Call& call, bool outward) {
  const Value x = with_rank(call.self(), 4);
  const Value images = flatten(x, 0, x.rank() - 4);
  const Size factor = call.at(1).size();
  const Size n = images.size(0), c = x.size(-3), h = x.size(-2), w = x.size(-1);
  const Value result =
      outward ? regroup(images, {n, floor_div(c, factor * factor), factor, factor, h, w},
                        {{0}, {1}, {4, 2}, {5, 3}})
              : regroup(images, {n, c, floor_div(h, factor), factor, floor_div(w, factor), factor},
                        {{0}, {1, 3, 5}, {2}, {4}});
  Shape leading = call.self().shape();
  leading.resize(leading.size() - 3);
  return split_axis(result, 0, leading);
}

Value shuffle_channels(const Call& call) {
  const Value x = call.self();
  const int axis = lies_channels_last(x) ? x.rank() - 1 : 1;
  const Size groups = call["groups"].size();
  const Value grouped =
      split_axis(move_axis(x, 1, axis), axis, {groups, floor_div(x.size(1), groups)});
  return move_axis(flatten(swap_axes(grouped, axis, axis + 1), axis, axis + 1), axis, 1);
}

const Family family([](Table& table) {
  table.add("im2col", unfold);
  table.add("col2im", fold);
  table.add("pixel_shuffle", [](const Call& call) { return shuffle_pixels(call, true); });
  table.add("pixel_unshuffle", [](const Call& call) { return shuffle_pixels(call, false); });
  table.add("channel_shuffle native_channel_shuffle", shuffle_channels);
});

}  // namespace
}  // namespace fusee::detail::aten
