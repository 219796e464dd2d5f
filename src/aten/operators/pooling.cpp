#include "aten/spatial.h"
#include "aten/table.h"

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

// The means of `count` runs of an axis, which overlap where they do not divide it.
Value adaptive_means(Value x, int axis, const Size& count) {
  const Size size = x.size(axis);
  if (count == size) return x;
  Shape shape = x.shape();
  shape[axis] = count;
  Shape split = shape;
  if (floor_mod(size, count) == 0) {
    split.insert(split.begin() + axis + 1, floor_div(size, count));
    return reshape(mean(reshape(x, split), {axis + 1}), shape);
  }
  // Each run is read as the longest could be, with the surplus masked.
  Graph& graph = *x.graph;
  const Value run = unsqueeze(iota(graph, count), 1);
  const Value total = size_value(graph, size);
  const Value runs = size_value(graph, count);
  const Value start = run * total / runs;
  const Value end = ((run + 1) * total + runs - 1) / runs;
  const Value position = start + iota(graph, floor_div(size, count) + 2);
  const auto aligned = [&](Value table) {
    Shape sizes = table.shape();
    sizes.resize(x.rank() + 1 - axis, 1);
    return reshape(table, sizes);
  };
  const Value picked = emit(op::Take{axis}, {x, apply(Fn::min, position, end - 1)});
  const Value kept = select(aligned(position < end), picked, scalar_like(x, 0));
  return reshape(
      reduce(kept, Reduction::sum, {axis + 1}) / aligned(convert(end - start, x.dtype())), shape);
}

Value adaptive_average_pool(const Call& call, Value x) {
  const int axes = x.rank() - 2;
  const Shape counts = per_axis(call["output_size"], axes, {});
  Value result = widen(x);
  if (product(counts) == 1) return convert(mean(result, axis_range(1, axes + 1)), x.dtype());
  for (int axis = 0; axis < axes; ++axis) result = adaptive_means(result, axis + 1, counts[axis]);
  return convert(result, x.dtype());
}

Value max_pool(const Call& call, Value x) { return emit(window_of(call, x, Reduction::max), {x}); }

const Family family([](Table& table) {
  for (int axes = 1; axes <= 3; ++axes) {
    const auto add = [&](std::string_view name, Value (*pool)(const Call&, Value)) {
      table.add(cat(name, axes, 'd'), [axes, pool](const Call& call) {
        return in_channels_last(call.self(), axes, [&](Value x) { return pool(call, x); });
      });
    };
    add("max_pool", max_pool);
    add("avg_pool", average_pool);
    add("adaptive_avg_pool", adaptive_average_pool);
    add("_adaptive_avg_pool", adaptive_average_pool);
  }
});

}  // namespace
}  // namespace fusee::detail::aten
