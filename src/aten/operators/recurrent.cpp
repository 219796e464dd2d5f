// LSTM, GRU and plain recurrent layers. The inputs of all steps are projected in one product.
#include "aten/recurrence.h"
#include "aten/table.h"
#include "fusee/error.h"

namespace fusee::detail::aten {
namespace {

enum class Cell : uint8_t { lstm, gru, tanh, relu };

using Hidden = std::vector<Value>;  // The output, and for an LSTM its cell.

struct Weights {
  Value input, hidden;
  std::optional<Value> input_bias, hidden_bias, projection;
};

Value linear(Value x, Value weight, const std::optional<Value>& bias = std::nullopt) {
  const Value product = matmul(x, swap_axes(weight, 0, 1));
  return bias ? product + *bias : product;
}

// A GRU gates its hidden bias; the other cells can add theirs ahead.
Value project_inputs(Cell cell, const Weights& weights, Value x) {
  std::optional<Value> bias = weights.input_bias;
  if (cell != Cell::gru && weights.hidden_bias) {
    bias = bias ? *bias + *weights.hidden_bias : *weights.hidden_bias;
  }
  return linear(x, weights.input, bias);
}

Hidden step(Cell cell, const Weights& weights, Value projected, const Hidden& state) {
  const Size width = state.back().size(1);
  const auto gate = [&](Value gates, int index) { return slice(gates, 1, width * index, width); };
  const auto sigmoid = [](Value x) { return apply(Fn::sigmoid, x); };
  const auto tanh = [](Value x) { return apply(Fn::tanh, x); };
  if (cell == Cell::gru) {
    const Value recurrent = linear(state[0], weights.hidden, weights.hidden_bias);
    const Value reset = sigmoid(gate(projected, 0) + gate(recurrent, 0));
    const Value keep = sigmoid(gate(projected, 1) + gate(recurrent, 1));
    const Value fresh = tanh(gate(projected, 2) + reset * gate(recurrent, 2));
    return {fresh + keep * (state[0] - fresh)};
  }
  const Value gates = linear(state[0], weights.hidden) + projected;
  if (cell != Cell::lstm) return {cell == Cell::tanh ? tanh(gates) : apply(Fn::max, gates, 0)};
  const Value memory =
      sigmoid(gate(gates, 1)) * state[1] + sigmoid(gate(gates, 0)) * tanh(gate(gates, 2));
  const Value output = sigmoid(gate(gates, 3)) * tanh(memory);
  return {weights.projection ? linear(output, *weights.projection) : output, memory};
}

std::vector<Value> widened(const Arg& tensors) {
  std::vector<Value> values = tensors.tensors();
  for (Value& value : values) value = widen(value);
  return values;
}

Results narrowed(std::vector<Value> values, const Call& call) {
  for (Value& value : values) value = convert(value, call.self().dtype());
  return values;
}

Results layers(const Call& call, Cell cell) {
  const int64_t depth = call["num_layers"].integer();
  const bool drops = call["dropout"].real() != 0 && depth > 1;
  if (call["train"].flag() && drops) unsupported("dropout; call .eval() on the module");
  const int64_t directions = call["bidirectional"].flag() ? 2 : 1;
  const bool biased = call["has_biases"].flag();
  const int time = call["batch_first"].flag() ? 1 : 0;
  const std::vector<Value> parameters = widened(call["params"]), initial = widened(call["hx"]);
  if (depth < 1 || initial.size() != (cell == Cell::lstm ? 2 : 1)) throw Error("malformed layers");
  const int64_t each = std::ssize(parameters) / (depth * directions);

  Value x = swap_axes(widen(call.self()), 0, time);
  std::vector<std::vector<Value>> finals(initial.size());
  for (int64_t layer = 0; layer < depth; ++layer) {
    std::vector<Value> outputs;
    for (int64_t index = layer * directions; index < (layer + 1) * directions; ++index) {
      const auto parameter = [&](int64_t i) { return parameters.at(index * each + i); };
      Weights weights{parameter(0), parameter(1)};
      if (biased) weights.input_bias = parameter(2), weights.hidden_bias = parameter(3);
      if (each % 2 == 1) weights.projection = parameter(each - 1);
      Hidden state;
      for (Value all : initial) {
        state.push_back(reshape(slice(all, 0, index, 1), {x.size(1), all.size(2)}));
      }
      outputs.push_back(run_along(project_inputs(cell, weights, x), index % directions == 1, state,
                                  [&](Value projected, Value, const Hidden& before) {
                                    return step(cell, weights, projected, before);
                                  }));
      for (size_t i = 0; i < state.size(); ++i) finals[i].push_back(unsqueeze(state[i], 0));
    }
    x = concat(outputs, 2);
  }
  std::vector<Value> results = {swap_axes(x, 0, time)};
  for (const std::vector<Value>& states : finals) results.push_back(concat(states, 0));
  return narrowed(results, call);
}

Results one_step(const Call& call, Cell cell) {
  Weights weights{widen(call["w_ih"].tensor()), widen(call["w_hh"].tensor())};
  if (call.has("b_ih")) weights.input_bias = widen(call["b_ih"].tensor());
  if (call.has("b_hh")) weights.hidden_bias = widen(call["b_hh"].tensor());
  const Hidden state = widened(call["hx"]);
  if (state.size() != (cell == Cell::lstm ? 2 : 1)) throw Error("a malformed hidden state");
  return narrowed(step(cell, weights, project_inputs(cell, weights, widen(call.self())), state),
                  call);
}

const Family family([](Table& table) {
  const auto add = [&](const std::string& name, Cell cell) {
    table.add(name + ".input", [cell](const Call& call) { return layers(call, cell); });
    table.add(name + "_cell", [cell](const Call& call) { return one_step(call, cell); });
  };
  add("lstm", Cell::lstm);
  add("gru", Cell::gru);
  add("rnn_tanh", Cell::tanh);
  add("rnn_relu", Cell::relu);
});

}  // namespace
}  // namespace fusee::detail::aten
