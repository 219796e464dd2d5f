#include "aten/advanced_index.h"
#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

Value take(Value x, int axis, Value indices) {
  indices = convert(indices, i64);
  Shape others = x.shape();
  others[axis] = 1;
  if (!always(less(0, product(others)))) indices = checked_indices(indices, x.size(axis), false);
  return emit(op::Take{axis}, {x, indices});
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
  table.add("index _unsafe_index",
            [](const Call& call) { return AdvancedIndex(call.self(), call["indices"]).picked(); });
});

}  // namespace
}  // namespace fusee::detail::aten
