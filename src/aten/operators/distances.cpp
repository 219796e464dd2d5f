#include <cmath>

#include "aten/table.h"
#include "aten/windows.h"

namespace fusee::detail::aten {
namespace {

// The p-norm over the last axis, which it removes.
Value length_of(Value difference, double p) {
  const Axes last = {difference.rank() - 1};
  const auto sum = [&](Value x) { return squeeze(reduce(x, Reduction::sum, last), last); };
  const Value magnitude = apply(Fn::abs, difference);
  if (p == 0 || difference.size(-1) == 0) {
    return sum(apply(Fn::min, apply(Fn::ceil, magnitude), 1));
  }
  if (p == 1) return sum(magnitude);
  if (p == 2) return apply(Fn::sqrt, sum(difference * difference));
  if (std::isinf(p)) return squeeze(reduce(magnitude, Reduction::max, last), last);
  return apply(Fn::pow, sum(apply(Fn::pow, magnitude, p)), 1 / p);
}

// By |a - b|^2 = |a|^2 - 2 a.b + |b|^2, which is fast and loses half the digits of a short one.
Value euclidean_by_product(Value a, Value b) {
  const auto squares = [](Value x) { return reduce(x * x, Reduction::sum, {x.rank() - 1}); };
  const auto turned = [](Value x) { return swap_axes(x, x.rank() - 2, x.rank() - 1); };
  const Value sums = matmul(a * -2, turned(b)) + squares(a) + turned(squares(b));
  return apply(Fn::sqrt, apply(Fn::max, sums, 0));
}

Value all_distances(const Call& call) {
  constexpr int64_t always_by_product = 1, never_by_product = 2, most_rows_without_product = 25;
  const Value a = widen(call["x1"].tensor()), b = widen(call["x2"].tensor());
  const double p = call["p"].real();
  const int64_t mode = call.has("compute_mode") ? call["compute_mode"].integer() : 0;
  Size by_product = less(most_rows_without_product, max(a.size(-2), b.size(-2)));
  if (mode == always_by_product) by_product = 1;
  if (mode == never_by_product || p != 2) by_product = 0;
  const auto by_differences = [&](Value rows) {
    return length_of(unsqueeze(rows, rows.rank() - 1) - unsqueeze(b, b.rank() - 2), p);
  };
  if (by_product.is_constant()) {
    return convert(always(by_product) ? euclidean_by_product(a, b) : by_differences(a),
                   call.self().dtype());
  }
  // Eager's choice depends on the call. One formula gets all the rows, and the other none.
  const int axis = a.rank() - 2;
  const Size rows = a.size(axis) * by_product;
  const Value parts[] = {euclidean_by_product(slice(a, axis, 0, rows), b),
                         by_differences(slice(a, axis, 0, a.size(axis) - rows))};
  return convert(concat(parts, parts[0].rank() - 2), call.self().dtype());
}

// Between each row and each later one.
Value distances_within(const Call& call) {
  const Value x = widen(call.self());
  const Size rows = x.size(0), pairs = floor_div(rows * (rows - 1), 2);
  // Counted from the end, pair k lies in the triangle's row r, where r (r + 1) / 2 <= k.
  const Value k = size_value(call.graph(), pairs - 1) - iota(call.graph(), pairs);
  const Value r = convert((apply(Fn::sqrt, convert(k * 8 + 1, f64)) - 1) / 2, i64);
  const Value first = size_like(k, rows - 2) - r;
  const Value second = size_like(k, rows - 1) - (k - r * (r + 1) / 2);
  const Value difference = emit(op::Take{}, {x, first}) - emit(op::Take{}, {x, second});
  return convert(length_of(difference, call["p"].real()), call.self().dtype());
}

const Family family([](Table& table) {
  table.add("cdist _cdist_forward", all_distances);
  table.add("_euclidean_dist", [](const Call& call) {
    return euclidean_by_product(call.self(), call["x2"].tensor());
  });
  table.add("pdist _pdist_forward", distances_within);
});

}  // namespace
}  // namespace fusee::detail::aten
