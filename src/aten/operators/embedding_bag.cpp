#include <cmath>
#include <limits>

#include "aten/table.h"
#include "aten/windows.h"

namespace fusee::detail::aten {
namespace {

enum class Mode : uint8_t { sum, mean, max };  // In the order of PyTorch's numbers for them.

// `rows` of `fill`, with each row of `values` combined into the one that `bags` names.
Value gathered_into(const Size& rows, double fill, Value bags, Value values, Combine combine) {
  return emit(op::Scatter{0, combine},
              {broadcast(scalar_like(values, fill), {rows, values.size(1)}),
               broadcast(unsqueeze(bags, 1), values.shape()), values});
}

// The other results serve only gradients.
Value embedding_bag(const Call& call) {
  call.ignore({"scale_grad_by_freq", "sparse"});
  const Value weight = call["weight"].tensor(), offsets = call["offsets"].as(i64);
  const Value indices = reshape(call["indices"].as(i64), {call["indices"].tensor().numel()});
  const auto mode = static_cast<Mode>(call["mode"].integer());
  const Size length = indices.size(0);
  const Size count = offsets.size(0) - (call["include_last_offset"].flag() ? 1 : 0);
  const auto ones = [](const Size& rows, Value like) {
    return broadcast(scalar_like(like, 1), {rows, 1});
  };

  // An index's bag is the number of bags that have begun by then. One more takes what is ignored.
  const Value begun =
      gathered_into(length + 1, 0, offsets, ones(offsets.size(0), offsets), Combine::add);
  Value bags = squeeze(slice(emit(op::Scan{}, {begun}), 0, 0, length), {1}) - 1;
  if (call.has("padding_idx")) {
    Size padding = call["padding_idx"].size();
    // The public operator counts from the end; for the inner ones, -1 means none.
    if (call.overload() == "padding_idx") padding = floor_mod(padding, weight.size(0));
    bags =
        select(apply(Fn::equal, indices, size_like(bags, padding)), size_like(bags, count), bags);
  }
  Value rows = widen(emit(op::Take{}, {weight, indices}));
  if (call.has("per_sample_weights")) {
    rows = rows * reshape(call["per_sample_weights"].as(rows.dtype()), {length, 1});
  }
  const Value sizes = gathered_into(count + 1, 0, bags, ones(length, rows), Combine::add);
  Value result = gathered_into(count + 1, 0, bags, rows, Combine::add);
  if (mode == Mode::mean) result = result / apply(Fn::max, sizes, 1);
  if (mode == Mode::max) {
    const double lowest = -std::numeric_limits<double>::infinity();
    result = select(sizes > 0, gathered_into(count + 1, lowest, bags, rows, Combine::max),
                    scalar_like(rows, 0));
  }
  return convert(slice(result, 0, 0, count), weight.dtype());
}

// Scales down the rows that are looked up and are longer than `max_norm`.
Value renormalised(const Call& call) {
  const Value weight = call.self();
  const Value indices = reshape(call["indices"].as(i64), {call["indices"].tensor().numel()});
  const Value at = emit(op::Take{0, true}, {iota(call.graph(), weight.size(0)), indices});
  const Value rows = widen(emit(op::Take{}, {weight, at})), sizes = apply(Fn::abs, rows);
  const double order = call["norm_type"].real(), most = call["max_norm"].real();
  if (!(order > 0)) unsupported("a `norm_type` that is not positive");
  const Value norms =
      std::isinf(order)
          ? reduce(sizes, Reduction::max, {1})
          : apply(Fn::pow, reduce(apply(Fn::pow, sizes, order), Reduction::sum, {1}), 1 / order);
  const Value scaled = select(norms > most, rows * (most / (norms + 1e-7)), rows);
  return emit(op::Scatter{},
              {weight, broadcast(unsqueeze(at, 1), rows.shape()), convert(scaled, weight.dtype())});
}

const Family family([](Table& table) {
  table.add("embedding_renorm", renormalised);
  table.add("embedding_bag _embedding_bag _embedding_bag_forward_only", embedding_bag);
});

}  // namespace
}  // namespace fusee::detail::aten
