// Fourier transforms. The public `torch.fft` functions decompose into the three `_fft` operators.
#include <cmath>
#include <numbers>

#include "aten/complex_parts.h"
#include "aten/spatial.h"
#include "aten/table.h"
#include "aten/windows.h"
#include "fusee/error.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

enum class Scaling : uint8_t { none, by_root, by_count };  // In the order of PyTorch's numbers.

Value scaled(Value x, Scaling scaling, const Size& points) {
  if (scaling == Scaling::none) return x;
  const Value count = convert(size_value(*x.graph, points), f64);
  const Value factor = 1 / (scaling == Scaling::by_root ? apply(Fn::sqrt, count) : count);
  const Value narrow = convert(factor, part_dtype(x.dtype()));
  return is_complex(x.dtype()) ? from_pairs(as_pairs(x) * narrow) : x * narrow;
}

// Kernels fill their lanes with rows, so one long transform runs as many short ones: down the
// columns of a near-square matrix, and after a twist along its rows.
std::optional<Value> long_transform(Value x, Fourier kind) {
  constexpr int64_t longest_whole = 8192, fewest_rows = 8;
  const int64_t points = x.size(-1).constant().value_or(0);
  if (points <= longest_whole) return std::nullopt;
  auto rows = static_cast<int64_t>(std::sqrt(points));
  while (points % rows != 0) --rows;
  if (rows < fewest_rows) return std::nullopt;
  const int64_t columns = points / rows;
  const int last = x.rank();
  x = swap_axes(split_axis(x, last - 1, {rows, columns}), last - 1, last);
  const Value turns = unsqueeze(iota(*x.graph, columns), 1) * iota(*x.graph, rows);
  const Value angle = convert(turns, f64) * ((kind == Fourier::forward ? -2 : 2) *
                                             std::numbers::pi / static_cast<double>(points));
  const Value twist = from_parts(apply(Fn::cos, angle), apply(Fn::sin, angle));
  x = emit(op::Fft{kind, rows}, {x}) * convert(twist, x.dtype());
  x = emit(op::Fft{kind, columns}, {swap_axes(x, last - 1, last)});
  return flatten(swap_axes(x, last - 1, last), last - 1, last);
}

Value transform(Value x, int axis, Fourier kind, const Size& points) {
  const int last = x.rank() - 1;
  x = move_axis(x, axis, last);
  std::optional<Value> result;
  if (kind == Fourier::forward || kind == Fourier::backward) result = long_transform(x, kind);
  return move_axis(result ? *result : emit(op::Fft{kind, points}, {x}), last, axis);
}

// Complex transforms, from the last axis, which most likely needs no transposition.
Value along_each(Value x, const Axes& axes, Fourier kind) {
  for (size_t i = axes.size(); i-- > 0;) x = transform(x, axes[i], kind, x.size(axes[i]));
  return x;
}

Size points_on(Value x, const Axes& axes) {
  Size points = 1;
  for (const int axis : axes) points = points * x.size(axis);
  return points;
}

Scaling scaling_of(const Call& call) {
  return static_cast<Scaling>(call["normalization"].integer());
}

Value complex_to_complex(Value x, const Axes& axes, Fourier kind, Scaling scaling) {
  return scaled(along_each(convert(x, promote_types(x.dtype(), c64)), axes, kind), scaling,
                points_on(x, axes));
}

Value real_to_complex(const Call& call) {
  const Value x = call.self();
  Axes axes = call["dim"].axes(x.rank());
  if (!call["onesided"].flag()) {
    return complex_to_complex(x, axes, Fourier::forward, scaling_of(call));
  }
  const Value signal = scaled(x, scaling_of(call), points_on(x, axes));
  const int halved = axes.at(axes.size() - 1);
  axes.pop_back();
  return along_each(transform(signal, halved, Fourier::from_real, x.size(halved)), axes,
                    Fourier::forward);
}

Value complex_to_real(const Call& call) {
  const Axes axes = call["dim"].axes(call.self().rank());
  const int halved = axes.at(axes.size() - 1);
  const Size points = call["last_dim_size"].size();
  Value x = slice(call.self(), halved, 0, floor_div(points, 2) + 1);
  x = along_each(x, {axes.begin(), axes.end() - 1}, Fourier::backward);
  x = transform(x, halved, Fourier::to_real, points);
  return scaled(x, scaling_of(call), points_on(x, axes));
}

Value pad_last_axis(Value x, const Size& before, const Size& after) {
  if (before == 0 && after == 0) return x;
  op::Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  pad.before.back() = before, pad.after.back() = after;
  return emit(pad, {x, scalar_like(x, 0)});
}

// What a short-time transform and its inverse share.
struct Framing {
  int64_t points;
  int64_t hop;
  Value window;  // Centred in a frame.

  explicit Framing(const Call& call)
      : points(call["n_fft"].integer()),
        hop(call.has("hop_length") ? call["hop_length"].integer() : points / 4) {
    if (hop <= 0) throw Error("the hop must be positive");
    const Size length = call.has("win_length") ? call["win_length"].size() : points;
    window = call.has("window")
                 ? reshape(call["window"].tensor(), {length})
                 : broadcast(scalar(call.graph(), part_dtype(call.self().dtype()), 1), {length});
    const Size before = floor_div(points - length, 2);
    window = pad_last_axis(window, before, points - length - before);
  }
};

Value short_time(const Call& call) {
  if (call.has("align_to_window") && call["align_to_window"].flag())
    unsupported("`align_to_window`");
  const Framing framing(call);
  const Value x = call.self();
  const int time = x.rank() - 1;
  const Size room = x.size(time) - framing.points;
  call.graph().require(less_equal(0, room), "a signal is as long as one frame");
  const Value at = tap_positions(
      call.graph(),
      {.extent = framing.points, .stride = framing.hop, .count = floor_div(room, framing.hop) + 1});
  const DType dtype = promote_types(x.dtype(), framing.window.dtype());
  const bool normalised = call["normalized"].flag();
  const Value frames = emit(op::Take{time}, {convert(x, dtype), swap_axes(at, 0, 1)}) *
                       scaled(convert(framing.window, dtype),
                              normalised ? Scaling::by_root : Scaling::none, framing.points);
  const bool onesided = call.has("onesided") ? call["onesided"].flag() : !is_complex(dtype);
  Value bins = onesided ? emit(op::Fft{Fourier::from_real, framing.points}, {frames})
                        : complex_to_complex(frames, {time + 1}, Fourier::forward, Scaling::none);
  const bool as_complex =
      call.has("return_complex") ? call["return_complex"].flag() : is_complex(dtype);
  return swap_axes(as_complex ? bins : as_pairs(bins), time, time + 1);
}

Value inverse_short_time(const Call& call) {
  const Framing framing(call);
  const int time = call.self().rank() - 2;
  const Value bins = swap_axes(call.self(), time, time + 1);
  call.ignore({"onesided"});  // The number of bins says as much.
  Value frames = call["return_complex"].flag()
                     ? emit(op::Fft{Fourier::backward, framing.points}, {bins})
                     : emit(op::Fft{Fourier::to_real, framing.points},
                            {slice(bins, time + 1, 0, framing.points / 2 + 1)});
  const DType dtype = promote_types(frames.dtype(), framing.window.dtype());
  const Value window = convert(framing.window, dtype);
  frames = convert(frames, dtype) *
           scaled(window, call["normalized"].flag() ? Scaling::by_root : Scaling::by_count,
                  framing.points);

  const int64_t margin = call["center"].flag() ? framing.points / 2 : 0;
  const Size covered = (bins.size(time) - 1) * framing.hop + framing.points - margin;
  const Size length = call.has("length") ? call["length"].size() : covered - margin;
  const WindowAxis windows{min(length, covered), framing.points, framing.hop, 1, margin,
                           bins.size(time)};
  const auto added = [&](Value x) {
    const int axis = x.rank() - 2;
    x = flatten(x, axis, axis + 1);
    if (!is_complex(dtype)) return overlap_add(x, axis, {&windows, 1}, false);
    return from_pairs(overlap_add(as_pairs(x), axis, {&windows, 1}, false));
  };
  const Value envelope = added(broadcast(window * window, last_sizes(frames, 2)));
  assert_all(~(magnitude(envelope) < 1e-11), "the windows of istft leave a sample uncovered");
  return pad_last_axis(added(frames) / envelope, 0, length - windows.size);
}

const Family family([](Table& table) {
  table.add("_fft_r2c", real_to_complex);
  table.add("_fft_c2r", complex_to_real);
  table.add("_fft_c2c", [](const Call& call) {
    const Value x = call.self();
    return complex_to_complex(x, call["dim"].axes(x.rank()),
                              call["forward"].flag() ? Fourier::forward : Fourier::backward,
                              scaling_of(call));
  });
  table.add("stft.default", short_time);
  table.add("istft", inverse_short_time);
});

}  // namespace
}  // namespace fusee::detail::aten
