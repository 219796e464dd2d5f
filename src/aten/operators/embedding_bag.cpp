#include <array>
#include <cmath>
#include <limits>

#include "aten/table.h"
#include "aten/windows.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

enum class Mode : uint8_t { sum, mean, max };  // In the order of PyTorch's numbers for them.

// `rows` of `fill`, with each row of `values` combined into the one that `bags` names.
Value gathered_into(const Size& rows, double fill, Value bags, Value values, Combine combine) {
  return emit(op::Scatter{0, combine},
              {broadcast(scalar_like(values, fill), {rows, values.size(1)}),
               broadcast(unsqueeze(bags, 1), values.shape()), values});
}

Value taken(Value x, Value indices) { return emit(op::Take{}, {x, indices}); }

Value with_last(Value vector, Value last) {
  return concat(std::array{vector, reshape(last, {1})}, 0);
}

// The bags cut into pieces of one length, so that each piece is one sum of a blend.
struct Pieces {
  static constexpr int64_t length = 16;

  Value bags;       // Of each piece.
  Value positions;  // [length, pieces]: among the indices, or `filler` past the bag's end.

  Pieces(Value starts, Value ends, const Size& filler) {
    assert_all(starts <= ends, "the offsets of bags do not ascend");
    const Value counts = (ends - starts + (length - 1)) / length;
    bags = emit(op::Repeat{size_from(reduce(counts, Reduction::sum, {0}), Range{})}, {counts});
    const Value earlier = emit(op::Scan{}, {counts}) - counts;
    const Value first =
        taken(starts - earlier * length, bags) + iota(*bags.graph, bags.size(0)) * length;
    const Value at = unsqueeze(iota(*bags.graph, length), 1) + first;
    positions = select(at < taken(ends, bags), at, size_like(at, filler));
  }
};

// The other results serve only gradients.
Value embedding_bag(const Call& call) {
  call.ignore({"scale_grad_by_freq", "sparse"});
  const Value weight = widen(call["weight"].tensor()), offsets = call["offsets"].as(i64);
  const auto mode = static_cast<Mode>(call["mode"].integer());
  const Size length = call["indices"].tensor().numel();
  const bool has_end = call["include_last_offset"].flag();
  const Size count = offsets.size(0) - (has_end ? 1 : 0);
  const Value bounds = with_last(offsets, size_like(offsets, length));
  const Pieces pieces(slice(bounds, 0, 0, count), slice(bounds, 0, 1, count), length);

  Value indices = reshape(call["indices"].as(i64), {length});
  const Value skipped = scalar_like(indices, -1);
  assert_all(indices >= 0, "an index into an embedding bag's table is negative");
  const DType dtype = call["weight"].tensor().dtype();
  bool may_end_early = mode == Mode::sum && dtype != f64;
  if (call.has("padding_idx")) {
    Size padding = call["padding_idx"].size();
    // The public operator counts from the end; for the inner ones, -1 means none.
    if (call.overload() == "padding_idx") padding = floor_mod(padding, weight.size(0));
    indices = select(apply(Fn::equal, indices, size_like(indices, padding)), skipped, indices);
    may_end_early = may_end_early && padding == Size(-1);
  }
  // PyTorch documents that the last bag ends at the last offset, but only its plain sums do. Its
  // other kernels read to the end of the indices, or divide by the count up to there.
  if (has_end && !may_end_early) {
    assert_all(apply(Fn::equal, slice(offsets, 0, count, 1), size_like(offsets, length)),
               "with include_last_offset, the last offset is not the number of indices");
  }
  indices = taken(with_last(indices, skipped), pieces.positions);
  const Value used = reduce(convert(indices >= 0, weight.dtype()), Reduction::sum, {0});
  const Value sizes = gathered_into(count, 0, pieces.bags, swap_axes(used, 0, 1), Combine::add);
  if (mode == Mode::max) {
    const double lowest = -std::numeric_limits<double>::infinity();
    const Value rows = select(unsqueeze(indices < 0, 2), scalar_like(weight, lowest),
                              taken(weight, apply(Fn::max, indices, 0)));
    const Value largest = gathered_into(
        count, lowest, pieces.bags, squeeze(reduce(rows, Reduction::max, {0}), {0}), Combine::max);
    return convert(select(sizes > 0, largest, scalar_like(weight, 0)), dtype);
  }
  Value factors = broadcast(scalar_like(weight, 1), indices.shape());
  if (call.has("per_sample_weights")) {
    const Value given = reshape(call["per_sample_weights"].as(weight.dtype()), {length});
    factors = taken(with_last(given, scalar_like(weight, 0)), pieces.positions);
  }
  const Value sums = gathered_into(count, 0, pieces.bags,
                                   emit(op::Blend{}, {weight, indices, factors}), Combine::add);
  return convert(mode == Mode::mean ? sums / apply(Fn::max, sizes, 1) : sums, dtype);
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
