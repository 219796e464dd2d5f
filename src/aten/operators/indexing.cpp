#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

Value take(Value x, int axis, Value indices, bool wrap = false) {
  return emit(op::Take{axis, wrap}, {x, convert(indices, i64)});
}

// Indices counted from the start. Looking each up in 0, 1, ... also checks that it is in range,
// which a position that is combined from several would no longer show.
Value checked(Value indices, const Size& size) {
  return take(iota(*indices.graph, size), 0, indices, true);
}

// x[..., i, j, ...] with tensors of integers.
Value index(const Call& call) {
  Value x = call.self();
  Axes indexed;
  std::vector<Value> indices;
  int axis = 0;
  for (const Arg& item : call["indices"].list()) {
    if (!item.is_none()) {
      indexed.push_back(axis);
      indices.push_back(item.tensor());
      if (item.tensor().dtype() == boolean || item.tensor().dtype() == u8) unsupported("a mask");
    }
    ++axis;
  }
  if (indices.empty()) return x;
  if (indices.size() == 1) return take(x, indexed[0], indices[0], true);

  Value position = checked(indices[0], x.size(indexed[0]));
  for (size_t i = 1; i < indices.size(); ++i) {
    const Size size = x.size(indexed[i]);
    position = position * size_value(call.graph(), size) + checked(indices[i], size);
  }
  // The indexed axes stay where they are if they are neighbours, and otherwise come first.
  const auto count = static_cast<int>(indexed.size());
  const int first = indexed.back() - indexed.front() < count ? indexed.front() : 0;
  for (int i = 0; i < count; ++i) x = move_axis(x, indexed[i], first + i);
  return take(flatten(x, first, first + count - 1), first, position);
}

const Family family([](Table& table) {
  table.add("embedding", [](const Call& call) {
    call.ignore({"padding_idx", "scale_grad_by_freq", "sparse"});
    return take(call["weight"].tensor(), 0, call["indices"].tensor());
  });
  table.add("index_select", [](const Call& call) {
    const Value x = with_rank(call.self(), 1);
    const Value picked = take(x, call["dim"].axis(x.rank()), with_rank(call["index"].tensor(), 1));
    return call.self().rank() == 0 ? reshape(picked, {}) : picked;
  });
  table.add("gather", [](const Call& call) {
    call.ignore({"sparse_grad"});
    const Value x = with_rank(call.self(), 1);
    const Value indices = call["index"].as(i64);
    const int axis = call["dim"].axis(x.rank());
    if (indices.numel() == 0) return broadcast(scalar_like(x, 0), indices.shape());
    return reshape(emit(op::Gather{axis}, {x, with_rank(indices, 1)}), indices.shape());
  });
  table.add("index", index);
});

}  // namespace
}  // namespace fusee::detail::aten
