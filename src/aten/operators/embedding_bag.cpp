#include <array>
#include <cmath>
#include <limits>

#include "aten/table.h"
#include "aten/windows.h"
#include "ir/control.h"

namespace fusee::detail::aten {
namespace {

enum class Mode : uint8_t { sum, mean, max };  // In the order of PyTorch's numbers for them.

Value taken(Value x, Value indices) { return emit(op::Take{}, {x, indices}); }

Value with_last(Value vector, Value last) {
  return concat(std::array{vector, reshape(last, {1})}, 0);
}

// The bags cut into pieces as long as the mean bag, so that each piece is one reduction and at most
// half of what is reduced is filler. Positions are [length of a piece, pieces], among the indices.
struct Pieces {
  Value first;       // The positions of each bag's first piece.
  Value later;       // Those of the other pieces,
  Value later_bags;  // and the bag of each.

  // Past a bag's end, the position is `total`, the number of indices.
  Pieces(Value starts, Value ends, const Size& total) {
    Graph& graph = *starts.graph;
    const Size length = max(-floor_div(-total, max(starts.size(0), 1)), 1);
    const Value step = size_value(graph, length);
    const auto positions_from = [&](Value start, Value end) {
      const Value at = unsqueeze(iota(graph, length), 1) + start;
      return select(at < end, at, size_value(graph, total));
    };
    const Value counts = apply(Fn::max, ends - starts - 1, 0) / step;
    later_bags =
        emit(op::Repeat{size_from(reduce(counts, Reduction::sum, {0}), Range{})}, {counts});
    const Value earlier = emit(op::Scan{}, {counts}) - counts;
    const Value number = iota(graph, later_bags.size(0)) - taken(earlier, later_bags) + 1;
    first = positions_from(starts, ends);
    later = positions_from(taken(starts, later_bags) + number * step, taken(ends, later_bags));
  }

  // A row for each bag, given a function from positions to a row for each piece.
  Value combined(Combine combine, const std::function<Value(Value)>& rows_of) const {
    const Value rest = rows_of(later);
    return emit(op::Scatter{0, combine},
                {rows_of(first), broadcast(unsqueeze(later_bags, 1), rest.shape()), rest});
  }
};

// The offsets and then the number of indices.
Value checked_bounds(Value offsets, const Size& total) {
  const Size count = offsets.size(0);
  const Value bounds = with_last(offsets, size_like(offsets, total));
  assert_all(apply(Fn::equal, slice(offsets, 0, 0, min(count, 1)), 0),
             "the first offset of the bags is not 0");
  assert_all(offsets <= slice(bounds, 0, 1, count),
             "the offsets of bags do not ascend, or pass the number of indices");
  return bounds;
}

// The other results serve only gradients.
Value embedding_bag(const Call& call) {
  call.ignore({"scale_grad_by_freq", "sparse"});
  const Value weight = widen(call["weight"].tensor()), offsets = call["offsets"].as(i64);
  const auto mode = static_cast<Mode>(call["mode"].integer());
  const Size length = call["indices"].tensor().numel();
  const bool has_end = call["include_last_offset"].flag();
  const Size count = offsets.size(0) - (has_end ? 1 : 0);
  const Value bounds = checked_bounds(offsets, length);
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
  indices = with_last(indices, skipped);
  const Value sizes = pieces.combined(Combine::add, [&](Value at) {
    return swap_axes(reduce(convert(taken(indices, at) >= 0, weight.dtype()), Reduction::sum, {0}),
                     0, 1);
  });
  if (mode == Mode::max) {
    const Value lowest = scalar_like(weight, -std::numeric_limits<double>::infinity());
    const Value largest = pieces.combined(Combine::max, [&](Value at) {
      const Value chosen = taken(indices, at);
      const Value rows =
          select(unsqueeze(chosen < 0, 2), lowest, taken(weight, apply(Fn::max, chosen, 0)));
      return squeeze(reduce(rows, Reduction::max, {0}), {0});
    });
    return convert(select(sizes > 0, largest, scalar_like(weight, 0)), dtype);
  }
  const Value sums = pieces.combined(Combine::add, [&](Value at) {
    if (!call.has("per_sample_weights")) return sum_taken(weight, 0, taken(indices, at));
    const Value given = reshape(call["per_sample_weights"].as(weight.dtype()), {length});
    const Value factors = taken(with_last(given, scalar_like(weight, 0)), at);
    return emit(op::Blend{}, {weight, taken(indices, at), factors});
  });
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
