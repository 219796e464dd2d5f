#include "aten/table.h"
#include "fusee/error.h"
#include "ir/completion.h"

namespace fusee::detail::aten {
namespace {

Value view(const Call& call) {
  const Value x = call.self();
  const Shape wanted = call.at(1).sizes();
  const auto may_be_unknown = [](const Size& n) { return !n.is_constant() && n.range().min < 0; };
  // Where a run-time integer may be -1, the result's shape tells which way capture went.
  const std::optional<Type> expected = call.expected();
  if (expected && std::ranges::any_of(wanted, may_be_unknown)) return reshape(x, expected->shape);
  return reshape(x, completed(call.graph(), wanted, x.shape()));
}

// Python's meaning of a position that may be negative.
Size from_start(const Size& position, const Size& size) {
  return choose(less(position, 0), position + size, position);
}

Size slice_bound(const Arg& bound, const Size& size, const Size& otherwise) {
  if (bound.is_none()) return otherwise;
  const Size position = bound.size();
  // No size reaches 2^62, and the limits of int64 are how PyTorch writes an open end.
  constexpr int64_t beyond = int64_t{1} << 62;
  if (position.range().min >= beyond) return size;
  if (position.range().max <= -beyond) return 0;
  return choose(less(position, 0), max(position + size, 0), min(position, size));
}

Value slice_axis(const Call& call) {
  const Value x = call.self();
  const int axis = call["dim"].axis(x.rank());
  const int64_t step = call["step"].integer();
  const Size start = slice_bound(call["start"], x.size(axis), 0);
  const Size end = slice_bound(call["end"], x.size(axis), x.size(axis));
  return slice(x, axis, start, -floor_div(-max(end - start, 0), step), step);
}

Value pick(Value x, int axis, const Size& position) {
  return squeeze(slice(x, axis, from_start(position, x.size(axis)), 1), {axis});
}

Value squeeze_ones(const Call& call) {
  const Value x = call.self();
  Axes axes = call.has("dim") ? call["dim"].axes(x.rank()) : axis_range(0, x.rank());
  if (x.rank() == 0) return x;
  // Where a size only may be 1, the result's shape tells which way capture went.
  if (const std::optional<Type> expected = call.expected()) return reshape(x, expected->shape);
  std::erase_if(axes, [&](int axis) {
    if (x.size(axis) == 1) return false;
    call.graph().require(negate(equal(x.size(axis), 1)), "a squeeze keeps the rank");
    return true;
  });
  return squeeze(x, axes);
}

Value expand(Value x, Shape shape) {
  x = with_rank(x, static_cast<int>(shape.size()));
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == -1) shape[axis] = x.size(axis);
  }
  return broadcast(x, shape);
}

std::vector<Value> pieces(Value x, int axis, const Shape& lengths) {
  std::vector<Value> parts;
  Size start = 0;
  for (const Size& length : lengths) {
    parts.push_back(slice(x, axis, start, length));
    start = start + length;
  }
  x.graph->require(equal(start, x.size(axis)), "the pieces of a split add up");
  return parts;
}

// How many results a call has, which is `count` and has to be the same in every call.
int64_t fixed_count(const Call& call, const Size& count) {
  if (count.is_constant()) return count.evaluate({});
  const auto captured = static_cast<int64_t>(call.result_count());
  call.graph().require(equal(count, captured), "a split gives as many pieces as it did at capture");
  return captured;
}

std::vector<Value> even_pieces(const Call& call, const Size& length, const Size& count_if_empty) {
  const Value x = call.self();
  const int axis = call["dim"].axis(x.rank());
  const Size size = x.size(axis);
  const int64_t count =
      fixed_count(call, size == 0 ? count_if_empty : max(-floor_div(-size, length), 1));
  if (count < 1) throw Error("a split has no pieces");
  Shape lengths(count - 1, length);
  lengths.push_back(size - length * (count - 1));
  return pieces(x, axis, lengths);
}

Value move_axes(const Call& call) {
  const Value x = call.self();
  const Axes from = call["source"].axes(x.rank());
  const Axes to = call["destination"].axes(x.rank());
  if (x.rank() == 0) return x;
  Axes order(x.rank(), -1);
  for (size_t i = 0; i < from.size(); ++i) order[to.at(i)] = from[i];
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto vacant = std::ranges::find(order, -1);
    if (vacant != order.end() && std::ranges::count(from, axis) == 0) *vacant = axis;
  }
  return transpose(x, order);
}

void add_shape_views(Table& table) {
  table.add_view("alias detach lift_fresh", [](const Call& call) { return call.self(); });
  table.add_view("view _unsafe_view", view);
  table.add("reshape", view, Returns::maybe_view);
  table.add(
      "view_as reshape_as",
      [](const Call& call) { return reshape(call.self(), call["other"].tensor().shape()); },
      Returns::maybe_view);
  table.add_view("view.dtype", [](const Call& call) {
    const DType dtype = call["dtype"].dtype();
    return dtype == call.self().dtype() ? call.self() : emit(op::Bitcast{dtype}, {call.self()});
  });
  table.add(
      "flatten",
      [](const Call& call) {
        const Value x = with_rank(call.self(), 1);
        return flatten(x, call["start_dim"].axis(x.rank()), call["end_dim"].axis(x.rank()));
      },
      Returns::maybe_view);
  table.add_view("unflatten", [](const Call& call) {
    const Value x = call.self();
    const int axis = call["dim"].axis(x.rank());
    const Shape parts = completed(call.graph(), call["sizes"].sizes(), {x.size(axis)});
    Shape shape = x.shape();
    shape.insert(shape.erase(shape.begin() + axis), parts.begin(), parts.end());
    return reshape(x, shape);
  });
  table.add_view("squeeze", squeeze_ones);
  table.add_view("unsqueeze", [](const Call& call) {
    return unsqueeze(call.self(), call["dim"].axis(call.self().rank() + 1));
  });
  table.add_view("expand broadcast_to", [](const Call& call) {
    call.ignore({"implicit"});
    return expand(call.self(), call["size"].sizes());
  });
  table.add_view("expand_as", [](const Call& call) {
    return broadcast(call.self(), call["other"].tensor().shape());
  });
}

void add_permutations(Table& table) {
  table.add_view("permute", [](const Call& call) {
    return transpose(call.self(), call["dims"].axes(call.self().rank()));
  });
  table.add_view("transpose swapaxes swapdims", [](const Call& call) {
    const Value x = call.self();
    const int a = call.at(1).axis(x.rank());
    const int b = call.at(2).axis(x.rank());
    return a == b ? x : swap_axes(x, a, b);
  });
  table.add_view("t numpy_T", [](const Call& call) {
    const Axes axes = axis_range(0, call.self().rank());
    return transpose(call.self(), {axes.rbegin(), axes.rend()});
  });
  table.add_view("movedim moveaxis", move_axes);
}

void add_slices(Table& table) {
  table.add_view("slice", slice_axis);
  table.add_view("select", [](const Call& call) {
    return pick(call.self(), call["dim"].axis(call.self().rank()), call["index"].size());
  });
  table.add_view("narrow.default", [](const Call& call) {
    const Value x = call.self();
    const int axis = call["dim"].axis(x.rank());
    return slice(x, axis, from_start(call["start"].size(), x.size(axis)), call["length"].size());
  });
  table.add_view("split split_with_sizes", [](const Call& call) {
    if (!call.at(1).is_list()) return even_pieces(call, call.at(1).size(), 1);
    return pieces(call.self(), call["dim"].axis(call.self().rank()), call.at(1).sizes());
  });
  table.add_view("chunk", [](const Call& call) {
    const Size size = call.self().size(call["dim"].axis(call.self().rank()));
    return even_pieces(call, -floor_div(-size, call["chunks"].size()), call["chunks"].size());
  });
  table.add_view("unbind", [](const Call& call) {
    const Value x = call.self();
    const int axis = call["dim"].axis(x.rank());
    std::vector<Value> parts;
    for (int64_t i = 0, count = fixed_count(call, x.size(axis)); i < count; ++i) {
      parts.push_back(pick(x, axis, i));
    }
    return parts;
  });
}

const Family shapes(add_shape_views);
const Family permutations(add_permutations);
const Family slices(add_slices);

}  // namespace
}  // namespace fusee::detail::aten
