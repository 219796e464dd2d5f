// Operators whose results' sizes depend on data, and assertions on data.
#include "aten/advanced_index.h"
#include "aten/table.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

// Sorting whole slices takes a sort for each of their elements.
constexpr int64_t widest_sorted_slice = 256;

Value take(Value x, Value indices) { return emit(op::Take{}, {x, indices}); }

Value filled(Graph& graph, DType dtype, double value, const Shape& shape) {
  return broadcast(scalar(graph, dtype, value), shape);
}

Value joined(Value first, Value second) { return concat(std::array{first, second}, 0); }

Value nonzero(const Call& call) {
  const Value x = call.self();
  Value position = unsqueeze(true_positions(convert(x, boolean)), 0);
  if (x.rank() == 0) return swap_axes(slice(position, 0, 0, 0), 0, 1);
  std::vector<Value> columns(x.rank());
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    const Value size = size_value(call.graph(), max(x.size(axis), 1));
    columns[axis] = apply(Fn::fmod, position, size);
    position = position / size;
  }
  columns[0] = position;
  // Each column is contiguous, since `as_tuple` and indexing by a mask take them apart again.
  return swap_axes(concat(columns, 0), 0, 1);
}

Value repeat_interleave(const Call& call) {
  const Value repeats = call["repeats"].as(i64);
  const Size length = call.has("output_size") ? call["output_size"].size()
                                              : size_from(reduce(repeats, Reduction::sum, {0}), {});
  return convert(emit(op::Repeat{length}, {repeats}), call["repeats"].tensor().dtype());
}

Value bincount(const Call& call) {
  Graph& graph = call.graph();
  const Value bins = call["self"].as(i64);
  const Value least = reshape(size_value(graph, call["minlength"].size() - 1), {1});
  const Value highest = always(less(0, bins.size(0)))
                            ? apply(Fn::max, reduce(bins, Reduction::max, {0}), least)
                            : reduce(joined(bins, least), Reduction::max, {0});
  const Size length = size_from(highest + 1, {});
  refuse_empty_axis(bins, length);
  const Value weights = !call.has("weights") ? filled(graph, i64, 1, bins.shape())
                        : call["weights"].tensor().dtype() == f32 ? call["weights"].tensor()
                                                                  : call["weights"].as(f64);
  return emit(op::Scatter{0, Combine::add},
              {filled(graph, weights.dtype(), 0, {length}), bins, weights});
}

// The positions that put the rows of a matrix in lexicographic order.
Value sorting_order(Value rows) {
  const std::optional<int64_t> width = rows.size(1).constant();
  if (!width || *width > widest_sorted_slice) {
    unsupported(cat("slices whose size varies, or is over ", widest_sorted_slice));
  }
  const Size count = rows.size(0);
  Value order = iota(*rows.graph, count);
  for (int64_t column = *width; column-- > 0;) {
    const Value keys = reshape(slice(rows, 1, column, 1), {count});
    const bool is_first = column == *width - 1;
    const Value next = emit(op::Argsort{0, false, count}, {is_first ? keys : take(keys, order)});
    order = is_first ? next : take(order, next);
  }
  return order;
}

// Gives the distinct elements or slices, the index among them of each, and how often each occurs.
Results unique(const Call& call, bool sorts) {
  call.ignore({"sorted", "return_inverse", "return_counts"});
  Graph& graph = call.graph();
  const Value x = call.self();
  const int axis = call.has("dim") ? call["dim"].axis(x.rank()) : 0;
  const Value slices = call.has("dim") ? move_axis(x, axis, 0) : reshape(x, {x.numel()});
  const Size count = slices.size(0);
  const Shape shape = slices.shape();
  const auto as_rows = [&](Value v) {
    return reshape(v, {count, product(std::span(shape).subspan(1))});
  };

  const Value order = sorts ? sorting_order(as_rows(slices)) : Value();
  const Value ordered = sorts ? take(slices, order) : slices;
  const Size first = min(count, 1);
  const Value differs = apply(Fn::not_equal, slice(as_rows(ordered), 0, first, count - first),
                              slice(as_rows(ordered), 0, 0, count - first));
  const Value any = differs.size(1) == 1 ? differs : reduce(differs, Reduction::max, {1});
  const Value is_new = joined(filled(graph, boolean, 1, {first}), reshape(any, {count - first}));
  const Value starts = true_positions(is_new);
  const Value ends =
      slice(joined(starts, reshape(size_value(graph, count), {1})), 0, 1, starts.size(0));

  Value inverse = emit(op::Scan{}, {convert(is_new, i64)}) - 1;
  if (sorts) inverse = emit(op::Scatter{}, {filled(graph, i64, 0, {count}), order, inverse});
  if (!call.has("dim")) inverse = reshape(inverse, x.shape());
  std::vector<Value> results = {move_axis(take(ordered, starts), 0, axis), inverse, ends - starts};
  results.resize(std::min(results.size(), call.result_count()));
  // What was not asked for is empty, unless there is a `dim`.
  for (size_t i = 1; i < results.size(); ++i) {
    const bool asked = call[i == 1 ? "return_inverse" : "return_counts"].flag();
    if (!asked && !call.has("dim")) results[i] = filled(graph, i64, 0, {0});
  }
  return results;
}

const Family family([](Table& table) {
  table.add("nonzero.default", nonzero);
  table.add("repeat_interleave.Tensor", repeat_interleave);
  table.add("bincount.default", bincount);
  table.add("_unique _unique2 unique_dim", [](const Call& call) { return unique(call, true); });
  table.add("unique_consecutive unique_dim_consecutive",
            [](const Call& call) { return unique(call, false); });
  table.add("_assert_async", [](const Call& call) {
    const bool has_message = call.has("assert_msg");
    assert_all(call.self(), has_message ? call["assert_msg"].text() : "An assertion failed");
    return Results();
  });
});

}  // namespace
}  // namespace fusee::detail::aten
