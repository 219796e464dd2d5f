// Views that no slice or transpose can express, and the functional forms of a write to a view.
#include "aten/spatial.h"
#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

// start + the sum of each axis's position times its stride.
Value offsets(Graph& graph, const Size& start, const Shape& shape, const Shape& strides) {
  Value sum = size_value(graph, start);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    sum =
        unsqueeze(sum, sum.rank()) + iota(graph, shape[axis]) * size_value(graph, strides.at(axis));
  }
  return sum;
}

Value diagonal(const Call& call) {
  const Value x = call.self();
  const int first = call["dim1"].axis(x.rank());
  const int second = call["dim2"].axis(x.rank());
  const Size row = max(-call["offset"].size(), 0);
  const Size column = max(call["offset"].size(), 0);
  const Size width = x.size(second);
  const Size length = max(min(x.size(first) - row, width - column), 0);
  Axes order = axis_range(0, x.rank());
  std::erase_if(order, [&](int axis) { return axis == first || axis == second; });
  order.insert(order.end(), {first, second});
  const int last = x.rank() - 2;
  return emit(op::Take{last}, {flatten(transpose(x, order), last, last + 1),
                               offsets(call.graph(), row * width + column, {length}, {width + 1})});
}

Value unfold(const Call& call) {
  const Value x = with_rank(call.self(), 1);
  const int axis = call["dimension"].axis(x.rank());
  const Size size = call["size"].size();
  const Size step = call["step"].size();
  if (call.self().rank() == 0) return slice(x, 0, 0, size);
  call.graph().require(less_equal(size, x.size(axis)), "the window fits in the input");
  const Size count = floor_div(x.size(axis) - size, step) + 1;
  const Value windows =
      emit(op::Take{axis}, {x, offsets(call.graph(), 0, {count, size}, {step, 1})});
  return move_axis(windows, axis + 1, x.rank());
}

// Values have no layout here, so capture passes the tensor's whole memory.
Value as_strided(const Call& call) {
  if (!call.has("start_in_memory")) unsupported("memory outside the elements of a dense tensor");
  call.ignore({"storage_offset"});
  const Size start = call["start_in_memory"].size();
  const Shape sizes = call["size"].sizes(), strides = call["stride"].sizes();
  Size count = 1;
  bool is_dense = true;
  for (size_t axis = sizes.size(); axis-- > 0; count = count * sizes[axis]) {
    is_dense = is_dense && (sizes[axis] == 1 || strides.at(axis) == count);
  }
  if (is_dense && always(less(0, count)))
    return reshape(slice(call.self(), 0, start, count), sizes);
  return emit(op::Take{}, {call.self(), offsets(call.graph(), start, sizes, strides)});
}

Value embed_diagonal(const Call& call) {
  const Value x = call.self();
  const int first = call["dim1"].axis(x.rank() + 1), second = call["dim2"].axis(x.rank() + 1);
  const int axis = std::min(first, second);
  const Size offset = first < second ? call["offset"].size() : -call["offset"].size();
  const Size row = max(-offset, 0), column = max(offset, 0), side = x.size(-1) + row + column;
  const Value values = move_axis(x, x.rank() - 1, axis);
  Shape shape = values.shape();
  shape[axis] = side * side;
  const Value at = positions(values, axis) * size_value(call.graph(), side + 1) +
                   size_value(call.graph(), row * side + column);
  const Value flat = emit(op::Scatter{axis}, {broadcast(scalar_like(x, 0), shape),
                                              broadcast(at, values.shape()), values});
  return move_axis(split_axis(flat, axis, {side, side}), axis + 1, std::max(first, second));
}

// `view`'s lowering reads the same arguments.
Table::Lowering written_through(std::string_view view) {
  return [view](const Call& call) {
    const Alias whole(call.self());
    const Value part = Table::instance().find(view, "").value().entry->lower(call).values.at(0);
    whole.view(part).write(broadcast(call["src"].as(part.dtype()), part.shape()));
    return whole.read();
  };
}

const Family family([](Table& table) {
  table.add_view("diagonal", diagonal);
  table.add("diag_embed", embed_diagonal);
  table.add_view("unfold", unfold);
  table.add_view("as_strided", as_strided);
  table.add("empty_strided empty_permuted new_empty_strided", [](const Call& call) {
    call.ignore({"stride", "physical_layout"});
    const DType natural = call.has("self") ? call.self().dtype() : call.default_float();
    return broadcast(scalar(call.graph(), call.dtype_or(natural), 0), call["size"].sizes());
  });
  table.add("slice_scatter", written_through("slice"));
  table.add("select_scatter", written_through("select"));
  table.add("diagonal_scatter", written_through("diagonal"));
});

}  // namespace
}  // namespace fusee::detail::aten
