#include "aten/advanced_index.h"

namespace fusee::detail::aten {

Value counted_from_start(Value indices, const Size& size) {
  const Value shifted = indices + size_value(*indices.graph, size);
  return select((indices < 0) & (shifted >= 0), shifted, indices);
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

  // Looking each index up in 0, 1, ... counts it from the start and checks its range, which a
  // position that is combined from several would no longer show.
  const auto checked = [&](size_t i) {
    return emit(op::Take{0, true}, {iota(*x.graph, x.size(indexed[i])), parts[i]});
  };
  places = parts.size() == 1 ? parts[0] : checked(0);
  for (size_t i = 1; i < parts.size(); ++i) {
    places = places * size_value(*x.graph, x.size(indexed[i])) + checked(i);
  }

  // The indexed axes stay where they are if they are neighbours, and otherwise come first.
  const auto count = static_cast<int>(indexed.size());
  axis = indexed.back() - indexed.front() < count ? indexed.front() : 0;
  order_ = axis_range(0, x.rank());
  std::erase_if(order_, [&](int each) { return std::ranges::count(indexed, each) > 0; });
  order_.insert(order_.begin() + axis, indexed.begin(), indexed.end());
  x = transpose(x, order_);
  transposed_ = x.shape();
  merged = flatten(x, axis, axis + count - 1);
}

Value AdvancedIndex::restored(Value updated) const {
  return transpose(reshape(updated, transposed_), inverse(order_));
}

}  // namespace fusee::detail::aten
