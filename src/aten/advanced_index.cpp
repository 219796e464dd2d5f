#include "aten/advanced_index.h"

namespace fusee::detail::aten {

Value counted_from_start(Value indices, const Size& size) {
  const Value shifted = indices + size_value(*indices.graph, size);
  return select((indices < 0) & (shifted >= 0), shifted, indices);
}

Value checked_indices(Value indices, const Size& size, bool wrap) {
  return emit(op::Take{0, wrap}, {iota(*indices.graph, size), indices});
}

void refuse_empty_axis(Value indices, const Size& size) {
  indices.graph->require(either(less(0, size), equal(indices.numel(), 0)),
                         "an axis that is indexed is not empty");
}

AdvancedIndex::AdvancedIndex(Value x, const Arg& indices) {
  Axes indexed;
  std::vector<Value> parts;
  int next = 0;
  for (const Arg& item : indices.list()) {
    if (!item.is_none()) {
      if (item.tensor().dtype() == boolean || item.tensor().dtype() == u8) unsupported("a mask");
      indexed.push_back(next);
      parts.push_back(item.as(i64));
    }
    ++next;
  }
  if (parts.empty() || indexed.back() >= x.rank())
    unsupported("indices that do not fit the tensor");

  // Axes between the indexed ones are indexed too, by all their positions, since moving them out of
  // the way would copy `x`.
  axis = indexed.front();
  const int between = indexed.back() - axis + 1 - static_cast<int>(indexed.size());
  const int rank = std::ranges::max(parts, {}, &Value::rank).rank();
  const auto spread = [&](Value part, int later_axes) {
    Shape shape = part.shape();
    shape.resize(shape.size() + later_axes, 1);
    return reshape(part, shape);
  };
  places = parts[0];
  for (int each = axis, part = 0; parts.size() > 1 && each <= indexed.back(); ++each) {
    const int passed = each - axis - part;
    const Value own = each == indexed[part]
                          ? spread(checked_indices(parts[part++], x.size(each), true), between)
                          : spread(iota(*x.graph, x.size(each)), between - passed - 1);
    places = each == axis ? own : places * size_value(*x.graph, x.size(each)) + own;
  }
  merged = flatten(x, axis, indexed.back());
  for (const int each : indexed) refuse_empty_axis(places, x.size(each));

  // The indices' axes stay where they are if the indexed ones are neighbours, or else come first.
  order_ = axis_range(0, merged.rank() - 1 + places.rank());
  if (between > 0) std::rotate(order_.begin(), order_.begin() + axis, order_.begin() + axis + rank);
}

}  // namespace fusee::detail::aten
