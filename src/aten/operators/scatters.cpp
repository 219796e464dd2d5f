// Writes at positions that a tensor of indices names.
#include <cmath>

#include "aten/advanced_index.h"
#include "aten/fill_value.h"
#include "aten/table.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

Value flat(Value x) { return reshape(x, {x.numel()}); }

Combine combination_named(std::string_view name) {
  if (name == "add" || name == "sum" || name == "mean") return Combine::add;
  if (name == "multiply" || name == "prod") return Combine::multiply;
  if (name == "amax" || name == "max") return Combine::max;
  if (name == "amin" || name == "min") return Combine::min;
  unsupported(cat("the reduction ", quote(name)));
}

// Scatters into self, as the call's `reduce` and `include_self` say if it has them.
Value scatter(const Call& call, int axis, Value indices, Value updates, Combine combine) {
  const Value x = with_rank(call.self(), 1);
  refuse_empty_axis(indices, x.size(axis));
  const auto into = [&](Value start, Value values, Combine how) {
    return emit(op::Scatter{axis, how}, {start, indices, broadcast(values, indices.shape())});
  };
  const std::string how = call.has("reduce") ? call["reduce"].text() : "";
  if (!how.empty()) combine = combination_named(how);
  const bool includes_self = !call.has("include_self") || call["include_self"].flag();
  Value start = x;
  if (!includes_self) {
    // An extreme may start from any one of its operands.
    const Value neutral = scalar_like(x, combine == Combine::multiply ? 1 : 0);
    start = into(x, combine >= Combine::max ? updates : neutral, Combine::replace);
  }
  Value result = into(start, updates, combine);
  if (how == "mean") {
    const Value own = broadcast(scalar_like(indices, includes_self ? 1 : 0), x.shape());
    const Value count = apply(Fn::max, into(own, scalar_like(indices, 1), Combine::add), 1);
    result =
        apply(is_integer(x.dtype()) ? Fn::floor_div : Fn::div, result, convert(count, x.dtype()));
  }
  return reshape(result, call.self().shape());
}

// `scatter` and its like, with an index for each update.
Table::Lowering by_element(Combine combine) {
  return [combine](const Call& call) {
    const Value x = with_rank(call.self(), 1);
    const Value indices = with_rank(call["index"].as(i64), 1);
    Value updates = call.at(3).as(x.dtype());
    const int axis = call["dim"].axis(x.rank());
    if (indices.numel() == 0) {
      call.ignore({"reduce", "include_self"});
      return call.self();
    }
    for (int each = 0; each < updates.rank(); ++each) {
      updates = slice(updates, each, 0, indices.size(each));
    }
    return scatter(call, axis, indices, updates, combine);
  };
}

// `index_add` and its like, with an index for each slice.
Table::Lowering by_slice(Combine combine) {
  return [combine](const Call& call) {
    const Value x = with_rank(call.self(), 1);
    const int axis = call["dim"].axis(x.rank());
    Value indices = flat(call["index"].as(i64));
    if (call.has("value")) indices = counted_from_start(indices, x.size(axis));
    // Of these operators, eager has this one check its indices even if it has nothing to write.
    if (call.has("reduce") && !always(less(0, x.numel()))) {
      indices = checked_indices(indices, x.size(axis), false);
    }
    Value updates =
        call.has("value") ? partial_fill_value(call["value"], x.dtype()) : call.at(3).as(x.dtype());
    if (call.has("alpha") && call["alpha"].known() != 1) {
      updates = updates * call["alpha"].as(x.dtype());
    }
    Shape along(x.rank(), 1);
    Shape shape = x.shape();
    along[axis] = shape[axis] = indices.numel();
    return scatter(call, axis, broadcast(reshape(indices, along), shape), updates, combine);
  };
}

Value put(const Call& call) {
  const Value x = flat(call.self());
  const Value indices = counted_from_start(flat(call["index"].tensor()), x.numel());
  refuse_empty_axis(indices, x.numel());
  const Combine combine = call["accumulate"].flag() ? Combine::add : Combine::replace;
  return reshape(emit(op::Scatter{0, combine}, {x, indices, flat(call["source"].tensor())}),
                 call.self().shape());
}

Value index_put(const Call& call) {
  call.ignore({"unsafe"});
  const bool accumulates = call["accumulate"].flag();
  const AdvancedIndex index(call.self(), call["indices"]);
  const Value x = index.merged;
  const Value values = call["values"].as(x.dtype());
  const Shape picked = index.picked().shape();
  // An assignment may have leading axes of size 1 to spare.
  const Value updates = broadcast(
      squeeze(values, axis_range(0, values.rank() - static_cast<int>(picked.size()))), picked);
  Shape along(x.rank(), 1);
  Shape shape = x.shape();
  along[index.axis] = shape[index.axis] = index.places.numel();
  const Value places = reshape(counted_from_start(index.places, x.size(index.axis)), along);
  const op::Scatter put{index.axis, accumulates ? Combine::add : Combine::replace};
  return reshape(emit(put, {x, broadcast(places, shape), reshape(index.in_order(updates), shape)}),
                 call.self().shape());
}

Value masked_scatter(const Call& call) {
  const Value x = call.self();
  const Value none = scalar(call.graph(), i64, 0);
  const Value mask = broadcast(call["mask"].tensor(), select(call["mask"].tensor(), x, x).shape());
  const Value counts = emit(op::Scan{}, {flat(convert(mask, i64))});
  // The running count starts from 1, so position 0 is free to serve the elements that stay.
  const Value source = emit(op::Pad{{1}, {0}}, {flat(call["source"].tensor()), scalar_like(x, 0)});
  const Value indices = select(mask, reshape(counts, mask.shape()), none);
  return select(mask, emit(op::Take{}, {source, indices}), x);
}

// Reduces runs of neighbours, whose lengths or offsets are given for each index before the axis.
Value segment_reduce(const Call& call) {
  call.ignore({"unsafe"});
  Graph& graph = call.graph();
  const Value data = call.self();
  const int axis = call["axis"].axis(data.rank());
  Shape shape = data.shape();
  const Size rows = product(std::span(shape).first(axis));
  const Size inner = product(std::span(shape).subspan(axis + 1));
  Value offsets = call[call.has("offsets") ? "offsets" : "lengths"].as(i64);
  offsets = reshape(offsets, {rows, offsets.size(-1)});
  if (!call.has("offsets")) {
    if (!call["unsafe"].flag()) {
      assert_all(offsets >= 0, "The length of a segment is negative");
      assert_all(
          apply(Fn::equal, reduce(offsets, Reduction::sum, {1}), size_value(graph, shape[axis])),
          "The lengths of the segments do not add up to that of the data");
    }
    offsets = emit(op::Pad{{0, 1}, {0, 0}},
                   {emit(op::Scan{Reduction::sum, 1}, {offsets}), scalar_like(offsets, 0)});
  }
  const Size count = offsets.size(1) - 1;
  const Value places = broadcast(iota(graph, shape[axis]), {rows, shape[axis]});
  // The first and the last segment collect what lies outside all the real ones.
  const Value segments = unsqueeze(emit(op::Search{true}, {offsets, places}), 2);

  const std::string& how = call["reduce"].text();
  const Combine combine = combination_named(how);
  double neutral = combine == Combine::multiply ? 1 : 0;
  if (combine >= Combine::max) neutral = combine == Combine::max ? -HUGE_VAL : HUGE_VAL;
  const Value initial =
      call.has("initial") ? call["initial"].as(data.dtype()) : scalar_like(data, neutral);
  const Shape spread = {rows, shape[axis], inner};
  Value result =
      slice(emit(op::Scatter{1, combine}, {broadcast(initial, {rows, count + 2, inner}),
                                           broadcast(segments, spread), reshape(data, spread)}),
            1, 1, count);
  if (how == "mean") {
    const Value lengths = unsqueeze(slice(offsets, 1, 1, count) - slice(offsets, 1, 0, count), 2);
    result = result / convert(apply(Fn::max, lengths, call.has("initial") ? 1 : 0), data.dtype());
  }
  shape[axis] = count;
  return reshape(result, shape);
}

const Family family([](Table& table) {
  table.add("scatter scatter_reduce", by_element(Combine::replace));
  table.add("scatter_add", by_element(Combine::add));
  table.add("index_copy index_fill index_reduce", by_slice(Combine::replace));
  table.add("index_add", by_slice(Combine::add));
  table.add("index_put _index_put_impl _unsafe_index_put", index_put);
  table.add("segment_reduce", segment_reduce);
  table.add("put", put);
  table.add("take", [](const Call& call) {
    return emit(op::Take{0, true}, {flat(call.self()), call["index"].tensor()});
  });
  table.add("masked_scatter", masked_scatter);
});

}  // namespace
}  // namespace fusee::detail::aten
