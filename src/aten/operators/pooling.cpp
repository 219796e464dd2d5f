#include <limits>

#include "aten/spatial.h"
#include "aten/table.h"
#include "aten/windows.h"

namespace fusee::detail::aten {
namespace {

// The window of a call on channels-last `x`. Rounding up is extra padding at the end.
op::Pool window_of(const Call& call, Value x, Reduction kind) {
  const int axes = x.rank() - 2;
  const Shape extent = per_axis(call["kernel_size"], axes, {});
  op::Pool pool{kind,
                fixed(extent),
                {.stride = fixed(per_axis(call["stride"], axes, extent)),
                 .dilation = fixed(per_axis(call["dilation"], axes, {1}))}};
  op::Sliding& sliding = pool.sliding;
  sliding.before = sliding.after = per_axis(call["padding"], axes, {0});
  if (!call["ceil_mode"].flag()) return pool;
  for (int axis = 0; axis < axes; ++axis) {
    const Size reach = (extent[axis] - 1) * sliding.dilation[axis] + 1;
    const Size data_end = x.size(axis + 1) + sliding.before[axis];
    const int64_t stride = sliding.stride[axis];
    // No window may start past the data.
    const Size last = min(-floor_div(reach - data_end - sliding.after[axis], stride),
                          floor_div(data_end - 1, stride));
    sliding.after[axis] = max(last * stride + reach - data_end, 0);
  }
  return pool;
}

// How many elements each window averages over, ready to broadcast.
Value window_counts(const Call& call, const op::Pool& pool, Value x, Value sums) {
  if (call.has("divisor_override")) {
    call.ignore({"count_include_pad"});
    return call["divisor_override"].as(i64);
  }
  Graph& graph = call.graph();
  const bool with_padding = call["count_include_pad"].flag();
  Value counts = scalar(graph, i64, 1);
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const Size padding = pool.sliding.before[axis];
    const Size margin = with_padding ? padding : 0;
    const Value start =
        positions(sums, axis + 1) * pool.sliding.stride[axis] - size_value(graph, padding);
    const Value end =
        apply(Fn::min, start + pool.extent[axis], size_value(graph, x.size(axis + 1) + margin));
    counts = counts * (end - apply(Fn::max, start, size_value(graph, -margin)));
  }
  return counts;
}

Value average_pool(const Call& call, Value x) {
  const op::Pool pool = window_of(call, x, Reduction::sum);
  const Value sums = emit(pool, {widen(x)});
  return convert(sums / convert(window_counts(call, pool, x, sums), sums.dtype()), x.dtype());
}

// The runs that adaptive pooling cuts an axis into, which overlap where they do not divide it.
struct Runs {
  Value positions;  // [longest, count], which for a shorter run go past its end.
  Value end;
  Value length;

  Runs(Graph& graph, const Size& size, const Size& count) {
    const Value run = iota(graph, count);
    const Value total = size_value(graph, size), runs = size_value(graph, count);
    const Value start = run * total / runs;
    const Size longest = floor_div(size, max(count, 1)) + min(floor_mod(size, max(count, 1)), 2);
    end = ((run + 1) * total + runs - 1) / runs;
    length = end - start;
    positions = unsqueeze(iota(graph, longest), 1) + start;
  }
};

Value adaptive_means(Value x, int axis, const Size& count) {
  if (count == x.size(axis)) return x;
  if (count == 1) return mean(x, {axis});
  const Runs runs(*x.graph, x.size(axis), count);
  const Value at =
      select(runs.positions < runs.end, runs.positions, scalar_like(runs.end, nowhere));
  return emit(op::Blend{axis}, {x, at, broadcast(1 / convert(runs.length, x.dtype()), at.shape())});
}

Value adaptive_average_pool(const Call& call, int axes) {
  const Shape counts = per_axis(call["output_size"], axes, {});
  Value x = widen(call.self());
  const int first = x.rank() - axes;
  if (product(counts) == 1) {
    x = mean(x, axis_range(first, x.rank()));
  } else {
    for (int axis = 0; axis < axes; ++axis) x = adaptive_means(x, first + axis, counts[axis]);
  }
  return convert(x, call.self().dtype());
}

// Of the `at` along an axis, the one with the last NaN, or else the first that holds the maximum.
Value position_of_max(Value values, Value largest, Value at, int axis) {
  const Value rank = select(apply(Fn::not_equal, values, values), at,
                            select(values < largest, scalar_like(at, -0x1p31), ~at));
  const Value best = squeeze(reduce(rank, Reduction::max, {axis}), {axis});
  return apply(Fn::max, best, ~best);
}

// Positions are compared in 32 bits, of which a vector holds twice as many.
Value narrow_positions(Value at, const Size& count) {
  at.graph->require(less(count, std::numeric_limits<int32_t>::max()),
                    "an image whose maxima are located has fewer than 2^31 pixels");
  return convert(at, i32);
}

// For each spatial axis, the [extent, count] positions of its windows, or none to take it whole.
using WindowTables = std::vector<std::optional<Value>>;

// The maximum of each window and where it lies, for the spatial axes from `first` on. One axis is
// reduced at a time, so a window costs the sum of its extents and not their product.
Results reduce_windows(Value x, int first, const WindowTables& tables) {
  const Shape shape = x.shape();
  const auto sizes = std::span(shape).subspan(first, tables.size());
  std::optional<Value> found;
  for (size_t i = 0; i < tables.size(); ++i) {
    const int axis = first + static_cast<int>(i);
    const auto windows = [&](Value all) {
      return tables[i] ? emit(op::Take{axis}, {all, *tables[i]}) : unsqueeze(all, axis + 1);
    };
    const Value values = windows(x), largest = reduce(values, Reduction::max, {axis});
    Value at = narrow_positions(windows(with_rank(positions(x, axis), x.rank())), product(sizes));
    at = at * size_like(at, product(sizes.subspan(i + 1)));
    found = position_of_max(values, largest, found ? windows(*found) + at : at, axis);
    x = squeeze(largest, {axis});
  }
  return {x, convert(*found, i64)};
}

Results located_maxima(Value x, const WindowTables& tables) {
  const auto axes = static_cast<int>(tables.size());
  if (x.rank() != axes + 2 || !lies_channels_last(x)) {
    return reduce_windows(x, x.rank() - axes, tables);
  }
  Results results = reduce_windows(move_axis(x, 1, axes + 1), 1, tables);
  for (Value& value : results.values) value = move_axis(value, axes + 1, 1);
  return results;
}

Value max_pool(const Call& call, Value x) { return emit(window_of(call, x, Reduction::max), {x}); }

Results max_pool_with_indices(const Call& call, int axes) {
  WindowTables tables;
  const Value largest = in_channels_last(call.self(), axes, [&](Value x) {
    const op::Pool pool = window_of(call, x, Reduction::max);
    const Value result = emit(pool, {x});
    for (int i = 0; i < axes; ++i) {
      const int64_t dilation = pool.sliding.dilation[i];
      const Value at =
          tap_positions(call.graph(), {x.size(i + 1), pool.extent[i], pool.sliding.stride[i],
                                       dilation, pool.sliding.before[i], result.size(i + 1)});
      // A tap in the padding reads the window's nearest element again.
      const Value last = size_like(at, x.size(i + 1) - 1);
      const Value first_inside = apply(Fn::floor_mod, at, dilation);
      const Value last_inside = last - apply(Fn::floor_mod, last - at, dilation);
      tables.emplace_back(
          apply(Fn::max, apply(Fn::min, apply(Fn::max, at, first_inside), last_inside), 0));
    }
    return result;
  });
  return {largest, located_maxima(call.self(), tables).values[1]};
}

Results adaptive_max_pool(const Call& call, int axes) {
  const Shape counts = per_axis(call["output_size"], axes, {});
  const Value x = call.self();
  WindowTables tables(axes);
  for (int axis = 0; axis < axes; ++axis) {
    if (counts[axis] == 1) continue;
    const Runs runs(call.graph(), x.size(axis - axes), counts[axis]);
    tables[axis] = apply(Fn::min, runs.positions, runs.end - 1);
  }
  return located_maxima(x, tables);
}

// Each plane has windows of its own, which start where its random samples say.
Results fractional_max_pool(const Call& call, int axes) {
  const Shape extents = per_axis(call["kernel_size"], axes, {});
  const Shape counts = per_axis(call["output_size"], axes, {});
  const Value x = call.self();
  const int first = x.rank() - axes;
  const Value planes = flatten(flatten(x, first, x.rank() - 1), 0, first - 1);
  const Value samples = reshape(call["random_samples"].tensor(), {planes.size(0), axes});
  Value at = scalar(call.graph(), i64, 0);
  for (int i = 0; i < axes; ++i) {
    Shape aligned(1 + 2 * axes, 1);
    aligned[0] = planes.size(0);
    const Value sample = reshape(slice(samples, 1, axes == 2 ? 1 - i : i, 1), aligned);
    const Size room = x.size(first + i) - extents[i];
    const Value step = size_like(sample, room) / size_like(sample, max(counts[i] - 1, 1));
    aligned[0] = 1, aligned[1 + i] = extents[i], aligned[1 + axes + i] = counts[i];
    const Value grid = broadcast(scalar_like(at, 0), aligned);
    const Value window = positions(grid, 1 + axes + i);
    const Value start = convert((convert(window, sample.dtype()) + sample) * step, i64) -
                        convert(sample * step, i64);
    at = at * size_like(at, x.size(first + i)) + positions(grid, 1 + i) +
         select(window < size_like(at, counts[i] - 1), start, size_like(at, room));
  }
  at = flatten(at, 1, axes);
  const Value values = reshape(emit(op::Gather{1}, {planes, flatten(at, 1, axes + 1)}), at.shape());
  const Value largest = reduce(values, Reduction::max, {1});
  Shape shape = x.shape();
  std::ranges::copy(counts, shape.begin() + first);
  const Value found = position_of_max(values, largest, narrow_positions(at, planes.size(1)), 1);
  return {reshape(largest, shape), reshape(convert(found, i64), shape)};
}

Value max_unpool(const Call& call, int axes) {
  call.ignore({"stride", "padding"});
  const Shape sizes = call["output_size"].sizes();
  const int first = call.self().rank() - axes;
  const Value x = flatten(call.self(), first, first + axes - 1);
  Shape shape = x.shape();
  shape.back() = product(sizes);
  const Value at = reshape(call["indices"].tensor(), x.shape());
  return split_axis(emit(op::Scatter{first}, {broadcast(scalar_like(x, 0), shape), at, x}), first,
                    sizes);
}

const Family family([](Table& table) {
  for (int axes = 1; axes <= 3; ++axes) {
    const auto add = [&](const std::string& names, auto pool) {
      table.add(names, [axes, pool](const Call& call) { return pool(call, axes); });
    };
    const auto sliding = [](Value (*pool)(const Call&, Value)) {
      return [pool](const Call& call, int spatial) {
        return in_channels_last(call.self(), spatial, [&](Value x) { return pool(call, x); });
      };
    };
    add(cat("max_pool", axes, 'd'), sliding(max_pool));
    add(cat("avg_pool", axes, 'd'), sliding(average_pool));
    add(cat("max_pool", axes, "d_with_indices"), max_pool_with_indices);
    add(cat("adaptive_avg_pool", axes, "d _adaptive_avg_pool", axes, 'd'), adaptive_average_pool);
    add(cat("adaptive_max_pool", axes, 'd'), adaptive_max_pool);
    if (axes == 1) continue;
    add(cat("fractional_max_pool", axes, 'd'), fractional_max_pool);
    add(cat("max_unpool", axes, 'd'), max_unpool);
  }
});

}  // namespace
}  // namespace fusee::detail::aten
