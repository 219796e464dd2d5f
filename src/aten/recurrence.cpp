#include "aten/recurrence.h"

namespace fusee::detail::aten {
namespace {

// Up to here a sequence is unrolled, which spares each step the cost of a loop's round.
constexpr int64_t longest_unrolled = 128;

Value receive(Graph& graph, Type type) {
  return {&graph, graph.add(op::Receive{{}, std::move(type)})};
}

Value looped(Value sequence, bool backward, std::vector<Value>& state, const Transition& step) {
  Graph& graph = *sequence.graph;
  const Size length = sequence.size(0);
  graph.require(less(0, length), "a sequence has a step");
  const Value end = size_value(graph, length);
  std::vector<Value> handed = state;
  handed.push_back(scalar(graph, i64, 0));
  emit(op::Loop{}, handed);
  for (Value& each : state) each = receive(graph, each.node().type);
  const Value done = receive(graph, {i64, {}});
  emit(op::While{}, {done < end});
  const Value time = backward ? end - 1 - done : done;
  handed = step(emit(op::Take{}, {sequence, time}), time, state);
  handed.insert(handed.end(), {done + 1, unsqueeze(handed[0], 0)});
  emit(op::End{}, handed);
  Type all = state[0].node().type;
  all.shape.insert(all.shape.begin(), length);
  const Value outputs = receive(graph, all);
  return backward ? slice(outputs, 0, length - 1, length, -1) : outputs;
}

}  // namespace

Value run_along(Value sequence, bool backward, std::vector<Value>& state, const Transition& step) {
  const int64_t count = sequence.size(0).constant().value_or(0);
  if (count == 0 || count > longest_unrolled) return looped(sequence, backward, state, step);
  std::vector<Value> outputs(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t time = backward ? count - 1 - i : i;
    state =
        step(squeeze(slice(sequence, 0, time, 1), {0}), size_value(*sequence.graph, time), state);
    outputs[time] = unsqueeze(state[0], 0);
  }
  return concat(outputs, 0);
}

}  // namespace fusee::detail::aten
