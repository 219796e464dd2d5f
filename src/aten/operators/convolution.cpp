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

// Element `m * stride + phase` of a transposed convolution sees every stride-th tap from `phase`
// on. So neighbouring phases with as many taps are one ordinary convolution, with those taps
// reversed.
struct Phases {
  int64_t first;
  int64_t count;
  int64_t taps;
};

class PhaseConvolution {
 public:
  PhaseConvolution(std::span<const WindowAxis> windows, int64_t groups)
      : windows_(windows), axes_(static_cast<int>(windows.size())), groups_(groups) {}

  // Whether each phase has taps and a padding that is not negative, and most of the products are
  // with the input and not with the padding at its rim.
  bool suits() const {
    for (const WindowAxis& axis : windows_) {
      const int64_t fewest = axis.extent / axis.stride;
      if (fewest == 0 || (axis.stride > 1 && axis.dilation > 1)) return false;
      if (!always(less_equal(0, min(before(axis, fewest), after(axis))))) return false;
    }
    return !rim_adds(1, 1);
  }

  // Whether the rim surely adds more than `part / whole` to the products.
  bool rim_adds(const Size& part, const Size& whole) const {
    Size computed = 1, pixels = 1;
    for (const WindowAxis& axis : windows_) {
      computed = computed * (steps_end(axis) - floor_div(axis.before, axis.stride));
      pixels = pixels * axis.count;
    }
    return always(less(pixels * (whole + part), computed * whole));
  }

  Value operator()(Value x, Value weight) const {
    // [C, O / groups, taps, phases, taps, phases...]
    for (int i = axes_; i-- > 0;) {
      const int64_t stride = windows_[i].stride, most = (windows_[i].extent + stride - 1) / stride;
      Shape missing(weight.rank(), 0);
      missing[i + 2] = most * stride - windows_[i].extent;
      if (missing[i + 2] != 0) {
        weight = emit(op::Pad{Shape(weight.rank(), 0), missing}, {weight, scalar_like(weight, 0)});
      }
      weight = split_axis(weight, i + 2, {most, stride});
    }
    Value result = phases_from(0, x, weight);
    for (int i = 0; i < axes_; ++i) {
      const WindowAxis& axis = windows_[i];
      result = slice(flatten(result, i + 1, i + 2), i + 1, floor_mod(axis.before, axis.stride),
                     axis.size);
    }
    return result;
  }

 private:
  static Size steps_end(const WindowAxis& axis) {
    return floor_div(axis.before + axis.size - 1, axis.stride) + 1;
  }
  static Size before(const WindowAxis& axis, const Size& taps) {
    return (taps - 1) * axis.dilation - floor_div(axis.before, axis.stride);
  }
  static Size after(const WindowAxis& axis) { return steps_end(axis) - axis.count; }

  // Filling a short phase with a zero tap would let an infinity reach outputs that do not read it.
  static std::vector<Phases> runs(const WindowAxis& axis, bool singly) {
    const int64_t fewest = axis.extent / axis.stride, longer = axis.extent % axis.stride;
    std::vector<Phases> all;
    for (int64_t phase = 0; phase < axis.stride; ++phase) {
      if (singly || phase == 0 || phase == longer) {
        all.push_back({phase, 0, phase < longer ? fewest + 1 : fewest});
      }
      ++all.back().count;
    }
    return all;
  }

  // [N, steps, phases, steps, phases..., O], given the weight of one run on each earlier axis.
  Value phases_from(int i, Value x, Value weight) const {
    if (i == axes_) return convolve(x, weight);
    // A depthwise convolution stays one if it has a single phase.
    constexpr int64_t most_single = 4;
    const bool singly = groups_ > 1 && x.size(-1) == groups_ && windows_[i].stride <= most_single;
    std::vector<Value> parts;
    for (const Phases& run : runs(windows_[i], singly)) {
      const Value reversed = slice(weight, 2 * i + 2, run.taps - 1, run.taps, -1);
      parts.push_back(phases_from(i + 1, x, slice(reversed, 2 * i + 3, run.first, run.count)));
    }
    return concat(parts, 2 * i + 2);
  }

  Value convolve(Value x, Value weight) const {
    op::Conv conv{.groups = groups_};
    // The filters are ordered by group and then by phase, and so are the result's channels.
    Axes filter_order = {0}, tap_order = {2, 1}, result_order = {0};
    Shape channels = {groups_};
    for (int i = 0; i < axes_; ++i) {
      conv.sliding.stride.push_back(1);
      conv.sliding.dilation.push_back(windows_[i].dilation);
      conv.sliding.before.push_back(before(windows_[i], weight.size(2 * i + 2)));
      conv.sliding.after.push_back(after(windows_[i]));
      filter_order.push_back(2 * i + 4), tap_order.push_back(2 * i + 3);
      result_order.insert(result_order.end(), {i + 1, axes_ + 2 + i});
      channels.push_back(weight.size(2 * i + 3));
    }
    channels.push_back(weight.size(1));
    filter_order.insert(filter_order.end(), tap_order.begin(), tap_order.end());
    result_order.insert(result_order.end(), {axes_ + 1, 2 * axes_ + 2});
    weight = split_axis(weight, 0, {groups_, floor_div(weight.size(0), groups_)});
    const Value sums = emit(conv, {x, flatten(transpose(weight, filter_order), 0, axes_ + 1)});
    const Value ordered = transpose(split_axis(sums, axes_ + 1, channels), result_order);
    return flatten(ordered, 2 * axes_ + 1, 2 * axes_ + 2);
  }

  std::span<const WindowAxis> windows_;
  int axes_;
  int64_t groups_;
};

// With zeros between the elements of `x`, a transposed convolution has a stride of 1.
std::optional<Value> by_spreading(Value x, Value weight, std::vector<WindowAxis> windows,
                                  int64_t groups) {
  for (int axis = 1; WindowAxis& window : windows) {
    Shape gaps(x.rank() + 1, 0);
    gaps[axis + 1] = window.stride - 1;
    x = emit(op::Pad{Shape(gaps.size(), 0), gaps}, {unsqueeze(x, axis + 1), scalar_like(x, 0)});
    window.count = (window.count - 1) * window.stride + 1;
    window.stride = 1;
    x = slice(flatten(x, axis, axis + 1), axis, 0, window.count);
    ++axis;
  }
  const PhaseConvolution convolution(windows, groups);
  return convolution.suits() ? std::optional(convolution(x, weight)) : std::nullopt;
}

// Ordinary convolutions, or one product with every tap and then an overlap-add. Spreading the input
// out multiplies zeros, so it is kept for when those products would fill the memory.
Value transposed(const Call& call, const op::Conv& conv, Value x, Value weight) {
  const int axes = weight.rank() - 2;
  const op::Sliding& sliding = conv.sliding;
  const Shape extra = per_axis(call["output_padding"], axes, {0});
  const Ints extents = fixed(last_sizes(weight, axes));
  std::vector<WindowAxis> windows;
  Shape sizes;
  bool keeps_size = true;
  Size results = weight.size(1) * conv.groups, products = results;  // For each pixel of x.
  for (int i = 0; i < axes; ++i) {
    sizes.push_back((x.size(i + 1) - 1) * sliding.stride[i] + 1 + extra[i] +
                    (extents[i] - 1) * sliding.dilation[i] - sliding.before[i] * 2);
    windows.push_back({sizes[i], extents[i], sliding.stride[i], sliding.dilation[i],
                       sliding.before[i], x.size(i + 1)});
    results = results * sliding.stride[i], products = products * extents[i];
    keeps_size =
        keeps_size && sliding.stride[i] == 1 && always(less_equal(sizes[i], x.size(i + 1)));
  }
  const PhaseConvolution by_phases(windows, conv.groups);
  const bool products_are_few = always(less_equal(products, (results + x.size(-1)) * 2));
  // Adding a product to the result takes about as long as 24 of its terms. The products of an image
  // whose rim counts for an eighth are also few enough to keep.
  const bool has_costly_rim = !always(less(results * 16, products)) && by_phases.rim_adds(1, 8) &&
                              by_phases.rim_adds(24, floor_div(weight.size(0), conv.groups));
  if ((keeps_size || !products_are_few) && !has_costly_rim && by_phases.suits()) {
    return by_phases(x, weight);
  }
  if (always(less(results * 16, products))) {
    if (const auto result = by_spreading(x, weight, windows, conv.groups)) return *result;
  }
  const Value each = products_with_taps(flatten(x, 1, axes), weight, conv.groups);
  return split_axis(overlap_add(flatten(each, 1, 2), 1, windows, false), 1, sizes);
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
