// Reading an image or a volume at the points of a grid.
#include "aten/interpolation.h"
#include "aten/spatial.h"
#include "aten/table.h"
#include "aten/windows.h"

namespace fusee::detail::aten {
namespace {

// In the order of PyTorch's numbers for them.
enum class Interpolation : uint8_t { linear, nearest, cubic };
enum class Padding : uint8_t { zeros, border, reflection };

struct Sampler {
  Interpolation interpolation;
  Padding padding;
  bool align_corners;

  Value in_pixels(Value coordinate, const Size& size) const {
    if (align_corners) return (coordinate + 1) * (size_like(coordinate, size - 1) / 2);
    return (coordinate + 1) * (size_like(coordinate, size) / 2) - 0.5;
  }

  Value moved_inside(Value place, const Size& size) const {
    if (padding == Padding::zeros) return place;
    if (padding == Padding::reflection) {
      const double edge = align_corners ? 0 : -0.5;
      const Value period = size_like(place, max(size - (align_corners ? 1 : 0), 1) * 2);
      const Value distance = apply(Fn::abs, place - edge);
      const Value rest = distance - apply(Fn::floor, distance / period) * period;
      place = apply(Fn::min, rest, period - rest) + edge;
    }
    // NaN goes to 0, as in eager.
    return select(place > 0, apply(Fn::min, place, size_like(place, size - 1)),
                  scalar_like(place, 0));
  }

  Taps taps(Value coordinate, const Size& size) const {
    const bool cubic = interpolation == Interpolation::cubic;
    Value place = in_pixels(coordinate, size);
    if (!cubic) place = moved_inside(place, size);
    if (interpolation == Interpolation::nearest) {
      place = unsqueeze(apply(Fn::round, place), 0);
      return {place, broadcast(scalar_like(place, 1), place.shape())};
    }
    const Value below = apply(Fn::floor, place);
    Taps around = taps_around(below, place - below, cubic);
    if (cubic) around.places = moved_inside(around.places, size);
    return around;
  }
};

Value grid_sample(const Call& call) {
  const Sampler sampler{static_cast<Interpolation>(call["interpolation_mode"].integer()),
                        static_cast<Padding>(call["padding_mode"].integer()),
                        call["align_corners"].flag()};
  const Value grid = widen(call["grid"].tensor());
  const int axes = grid.rank() - 2;
  const Value points = flatten(grid, 0, axes);
  return in_channels_last(call.self(), axes, [&](Value x) {
    Shape shape = grid.shape();
    shape.pop_back();
    Size step = product(last_sizes(call.self(), axes));
    Value at = iota(call.graph(), x.size(0)) * size_value(call.graph(), step);
    at = reshape(broadcast(unsqueeze(at, 1), {x.size(0), product(std::span(shape).subspan(1))}),
                 {1, points.size(0)});
    Value weights = broadcast(scalar_like(grid, 1), at.shape());
    for (int axis = 1; axis <= axes; ++axis) {
      const Size size = x.size(axis);
      step = product(last_sizes(call.self(), axes - axis));
      const Taps taps = sampler.taps(squeeze(slice(points, 1, axes - axis, 1), {1}), size);
      const Value inside = (taps.places >= 0) & (taps.places < size_like(grid, size));
      Value outside = scalar_like(at, nowhere);
      // In an image, though not in a volume, eager turns a point that is not finite into NaN.
      if (axes == 2) {
        outside = select(apply(Fn::equal, taps.weights, taps.weights), outside, scalar_like(at, 0));
      }
      const Value offset = select(inside, convert(taps.places, i64) * size_like(at, step), outside);
      at = flatten(unsqueeze(at, 1) + offset, 0, 1);
      weights = flatten(unsqueeze(weights, 1) * taps.weights, 0, 1);
    }
    const Value sampled = emit(op::Blend{}, {flatten(widen(x), 0, axes), at, weights});
    return convert(split_axis(sampled, 0, shape), x.dtype());
  });
}

Value affine_grid(const Call& call) {
  const Value theta = widen(call["theta"].tensor());
  const Shape sizes = call["size"].sizes();
  const int axes = static_cast<int>(sizes.size()) - 2;
  Shape aligned(axes + 2, 1);
  aligned[0] = theta.size(0), aligned.back() = axes;
  const auto column = [&](int index) { return reshape(slice(theta, 2, index, 1), aligned); };
  Value grid = column(axes);
  for (int axis = axes; axis-- > 0;) {
    const Size& size = sizes[axis + 2];
    const Value i = convert(iota(call.graph(), size), theta.dtype());
    const Size span = call["align_corners"].flag() ? max(size - 1, 1) : size;
    Shape along(axes + 1 - axis, 1);
    along[0] = size;
    grid = grid + reshape((i * 2 - size_like(i, size - 1)) / size_like(i, span), along) *
                      column(axes - 1 - axis);
  }
  return convert(grid, call.self().dtype());
}

const Family family([](Table& table) {
  table.add("grid_sampler grid_sampler_2d grid_sampler_3d", grid_sample);
  table.add("affine_grid_generator", affine_grid);
});

}  // namespace
}  // namespace fusee::detail::aten
