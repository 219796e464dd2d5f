// The loss of connectionist temporal classification, by the forward algorithm.
#include <array>
#include <limits>

#include "aten/recurrence.h"
#include "aten/table.h"
#include "aten/windows.h"

namespace fusee::detail::aten {
namespace {

constexpr double impossible = -std::numeric_limits<double>::infinity();

Value log_of_sum(const std::vector<Value>& terms) {
  Value largest = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) largest = apply(Fn::max, largest, terms[i]);
  Value sum = apply(Fn::exp, terms[0] - largest);
  for (size_t i = 1; i < terms.size(); ++i) sum = sum + apply(Fn::exp, terms[i] - largest);
  return select(largest > impossible, largest + apply(Fn::log, sum), largest);
}

// Each row moved to the right.
Value shifted(Value x, int64_t by, double fill) {
  return slice(emit(op::Pad{{0, by}, {0, 0}}, {x, scalar_like(x, fill)}), 1, 0, x.size(1));
}

// A column of lengths, from a tensor or a list. One above `most` is an index out of range.
Value lengths_of(const Arg& lengths, const Size& batch, const Size& most) {
  std::vector<Value> parts;
  for (const Arg& part : lengths.list()) {
    parts.push_back(reshape(part.as(i64), {part.tensor().numel(), 1}));
  }
  const Value all = reshape(concat(parts, 0), {batch, 1});
  return emit(op::Take{}, {iota(*all.graph, most + 1), all});
}

// [N, 2 S + 1]: each target's labels, with blanks between and after them.
Value spaced_labels(Value targets, Value lengths, Value blank) {
  const Size longest = targets.size(-1);
  const Value first = targets.rank() == 2 ? positions(lengths, 0) * size_like(lengths, longest)
                                          : emit(op::Scan{}, {lengths}) - lengths;
  const Value state = iota(*targets.graph, longest * 2 + 1);
  const Value is_label = (apply(Fn::floor_mod, state, 2) > 0) & (state < lengths * 2);
  const Value labels =
      concat(std::array{reshape(targets, {targets.numel()}), reshape(blank, {1})}, 0);
  return emit(op::Take{},
              {labels, select(is_label, first + state / 2, size_like(state, targets.numel()))});
}

Value ctc_loss(const Call& call) {
  const bool batched = call.self().rank() == 3;
  const Value scores = batched ? call.self() : unsqueeze(call.self(), 1);  // [T, N, C]
  const Value targets = call["targets"].as(i64);
  const Value frames = lengths_of(call["input_lengths"], scores.size(1), scores.size(0));
  const Value lengths = lengths_of(call["target_lengths"], scores.size(1), targets.size(-1));
  const Value labels = spaced_labels(targets, lengths, call["blank"].as(i64));
  const Value may_skip = apply(Fn::not_equal, labels, shifted(labels, 2, -1));
  const Value never = scalar_like(scores, impossible), zero = scalar_like(scores, 0);

  std::vector<Value> state = {
      broadcast(select(positions(labels, 1) < 1, zero, never), labels.shape())};
  run_along(scores, false, state, [&](Value frame, Value time, const std::vector<Value>& before) {
    const Value paths = before[0];
    const Value arriving = log_of_sum({paths, shifted(paths, 1, impossible),
                                       select(may_skip, shifted(paths, 2, impossible), never)});
    return std::vector{
        select(time < frames, arriving + emit(op::Gather{1}, {frame, labels}), paths)};
  });
  const Value ends = log_of_sum({state[0], shifted(state[0], 1, impossible)});
  Value losses = -emit(op::Gather{1}, {ends, lengths * 2});
  if (call["zero_infinity"].flag()) losses = select(losses >= -impossible, zero, losses);

  constexpr int64_t each = 0, averaged = 1;
  const int64_t reduction = call["reduction"].integer();
  if (reduction == each) return reshape(losses, batched ? Shape{scores.size(1)} : Shape{});
  return reshape(reduction == averaged
                     ? mean(losses / convert(apply(Fn::max, lengths, 1), losses.dtype()), {0})
                     : reduce(losses, Reduction::sum, {0}),
                 {});
}

const Family family([](Table& table) { table.add("ctc_loss", ctc_loss); });

}  // namespace
}  // namespace fusee::detail::aten
