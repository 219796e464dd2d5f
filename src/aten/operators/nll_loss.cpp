// The negative log-likelihood loss. PyTorch's decomposition weights every class's score, where
// only the target's is read.
#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

Value total_of(Value x) { return reshape(reduce(x, Reduction::sum, axis_range(0, x.rank())), {}); }

// The loss, and the targets' total weight.
Results nll_loss(const Call& call) {
  const Value scores = with_rank(call.self(), 2);
  const DType dtype = scores.dtype();
  Shape shape = scores.shape();
  shape[1] = 1;
  const Value target = reshape(call["target"].as(i64), shape);
  const Value counts = apply(Fn::not_equal, target, call["ignore_index"].as(i64));
  const Value classes = select(counts, target, scalar_like(target, 0));
  Value losses = -widen(emit(op::Gather{1}, {scores, classes}));
  const Value zero = scalar_like(losses, 0);
  Value weights = scalar_like(losses, 1);
  if (call.has("weight")) {
    weights =
        widen(emit(op::Take{}, {reshape(call["weight"].tensor(), {scores.size(1)}), classes}));
    losses = losses * weights;
  }
  losses = select(counts, losses, zero);
  const Value total = total_of(select(counts, weights, zero));

  constexpr int64_t each = 0, averaged = 1;
  const int64_t reduction = call["reduction"].integer();
  if (reduction == each && call.self().rank() > 1) {
    return {convert(squeeze(losses, {1}), dtype), convert(zero, dtype)};
  }
  const Value loss = reduction == averaged ? total_of(losses) / total : total_of(losses);
  return {convert(loss, dtype), convert(total, dtype)};
}

const Family family([](Table& table) {
  table.add("nll_loss_forward nll_loss2d_forward", nll_loss);
});

}  // namespace
}  // namespace fusee::detail::aten
