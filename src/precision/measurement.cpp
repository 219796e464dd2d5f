#include "precision/measurement.h"

#include <cmath>

#include "eval/conversion.h"
#include "ir/builder.h"
#include "runtime/admission.h"
#include "runtime/session.h"

namespace fusee::detail {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// Models mask with -1e4 or less as often as with an infinity, and beside such an element no error
// would show. This is 1e4 in bfloat16.
constexpr double smallest_mask = 9984;

// `Element` is float, or for any other dtype, a complex double.
template <class Element>
double relative_error(const Element* actual, const Element* exact, int64_t count) {
  const auto is_mask = [&](int64_t i) {
    const double size = std::abs(exact[i]);
    return !std::isfinite(size) || (size >= smallest_mask && actual[i] == exact[i]);
  };
  double largest = 0, largest_difference = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (is_mask(i)) continue;
    const double size = std::abs(exact[i]), difference = std::abs(actual[i] - exact[i]);
    if (!std::isfinite(difference)) return infinity;
    largest = std::max(largest, size);
    largest_difference = std::max(largest_difference, difference);
  }
  if (largest_difference == 0) return 0;
  if (largest == 0) return infinity;
  double squares = 0, squared_differences = 0;
  const auto square = [&](double x) { return (x / largest) * (x / largest); };
  for (int64_t i = 0; i < count; ++i) {
    if (is_mask(i)) continue;
    squares += square(std::abs(exact[i]));
    squared_differences += square(std::abs(actual[i] - exact[i]));
  }
  return std::max(std::sqrt(squared_differences / squares), largest_difference / largest);
}

// The values by which a graph's outputs are judged. An integer or a bool, such as an argmax, stays
// the same until it jumps, so the floats that it is taken from stand in for it.
std::vector<ValueId> judged_values(const Graph& graph) {
  std::vector<ValueId> judged;
  std::vector<bool> seen(graph.size());
  std::vector<ValueId> pending(graph.outputs().rbegin(), graph.outputs().rend());
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (seen[value]) continue;
    seen[value] = true;
    const Node& node = graph[value];
    if (node.is<op::Input>() || node.is<op::Constant>() || node.is<op::Seed>()) continue;
    // What a branch or a loop hands on has its sources out of reach.
    if (is_floating(node.type.dtype) || is_complex(node.type.dtype) || is_control(node.op)) {
      judged.push_back(value);
    } else {
      pending.insert(pending.end(), node.inputs.rbegin(), node.inputs.rend());
    }
  }
  return judged;
}

// The nearest floats with enough elements from which the judged values with too few are computed.
// Constants and conversions are passed over, so that a rewritten graph gives the same values.
std::vector<ValueId> upstream_values(const Graph& graph, std::span<const ValueId> judged,
                                     Bindings symbols, int64_t batches) {
  const auto is_telling = [&](ValueId value) {
    return product(graph[value].type.shape).evaluate(symbols) * batches >= fewest_telling_elements;
  };
  SharedConstants shared;
  const Constants constants(graph, shared);
  std::vector<ValueId> found, pending;
  std::ranges::remove_copy_if(judged, std::back_inserter(pending), is_telling);
  std::vector<bool> seen(graph.size());
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    const Node& node = graph[value];
    if (seen[value] || constants.known(value) || node.is<op::Input>()) continue;
    seen[value] = true;
    if (is_floating(node.type.dtype) && !node.is<op::Convert>() && is_telling(value)) {
      found.push_back(value);
    } else if (!is_control(node.op)) {
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    }
  }
  return found;
}

// Makes `extra` the variant's last results, and what it wrote to its arguments plain results.
void add_results(Variant& variant, size_t state_count, std::span<const ValueId> extra) {
  auto& [graph, writes] = variant;
  const std::vector<ValueId> outputs = graph.outputs();
  for (const ValueId value : extra) graph.add_output(value);
  const auto arguments = static_cast<int>(graph.inputs().size() - state_count);
  for (size_t i = 0; i < writes.size(); ++i) {
    if (writes[i] >= arguments) graph.add_output(outputs[outputs.size() - writes.size() + i]);
  }
  std::erase_if(writes, [&](int input) { return input < arguments; });
}

}  // namespace

double relative_error(const Tensor& actual, const Tensor& exact) {
  if (actual.shape() != exact.shape()) return infinity;
  if (compute_dtype(exact.dtype()) == f32) {
    return relative_error(eval::converted(actual, f32).data<float>(),
                          eval::converted(exact, f32).data<float>(), exact.numel());
  }
  return relative_error(eval::converted(actual, c128).data<eval::Complex>(),
                        eval::converted(exact, c128).data<eval::Complex>(), exact.numel());
}

void in_batch(size_t index, const std::function<void()>& read) {
  try {
    read();
  } catch (const InputError& error) {
    throw BatchError(index, error.what());
  }
}

Meter::Meter(const Program& original, std::vector<Batch> batches, const Backend& exact,
             const Backend& lossy, int threads, MeterOptions options)
    : batches_(std::move(batches)), lossy_(lossy), threads_(threads), options_(std::move(options)) {
  for (const auto& [arguments, method] : batches_) {
    in_batch(calls_.size(), [&] {
      Call call{static_cast<size_t>(method)};
      const Admission admission(original.methods.at(method), original.state.size());
      call.variant = admission.admit(arguments, call.symbols);
      calls_.push_back(std::move(call));
    });
  }
  SharedConstants packed;
  exact_ = run(original, exact, packed, options_.looks_upstream);
}

std::vector<Meter::Compared> Meter::run(Program program, const Backend& backend,
                                        SharedConstants& packed, bool looks_upstream) const {
  // For each variant, how many results and upstream values it gives.
  std::map<std::pair<size_t, size_t>, std::pair<size_t, size_t>> counts;
  for (const Call& call : calls_) {
    if (counts.contains({call.method, call.variant})) continue;
    Variant& variant = program.methods[call.method].variants[call.variant];
    std::vector<ValueId> values = judged_values(variant.graph), upstream;
    if (looks_upstream) {
      upstream = upstream_values(variant.graph, values, call.symbols, std::ssize(calls_));
    }
    counts[{call.method, call.variant}] = {values.size(), upstream.size()};
    values.insert(values.end(), upstream.begin(), upstream.end());
    add_results(variant, program.state.size(), values);
  }
  Session session(std::move(program), backend, threads_, packed);
  std::vector<Compared> compared;
  for (size_t i = 0; i < batches_.size(); ++i) {
    if (options_.poll) options_.poll();
    in_batch(i, [&] {
      const std::vector<Tensor> all = session.run(batches_[i].arguments, batches_[i].method, i);
      const auto [result_count, upstream_count] = counts[{calls_[i].method, calls_[i].variant}];
      const auto added = std::span(all).last(result_count + upstream_count);
      const auto results = added.first(result_count), upstream = added.last(upstream_count);
      compared.push_back({{results.begin(), results.end()}, {upstream.begin(), upstream.end()}});
    });
  }
  return compared;
}

Measurement Meter::measure(Program rewritten) {
  std::vector<Compared> actual;
  try {
    actual = run(std::move(rewritten), lossy_, packed_, options_.looks_upstream);
  } catch (const InputError&) {
    return {infinity};  // The errors have broken one of the model's own checks.
  }
  Measurement measured;
  std::map<std::pair<size_t, size_t>, Measurement> by_result;  // By method and position.
  for (size_t batch = 0; batch < actual.size(); ++batch) {
    const auto& [results, upstream] = exact_[batch];
    for (size_t i = 0; i < results.size(); ++i) {
      Measurement& sum =
          by_result.try_emplace({calls_[batch].method, i}, Measurement{.elements = 0})
              .first->second;
      sum.error = std::max(sum.error, relative_error(actual[batch].results.at(i), results[i]));
      sum.elements += results[i].numel();
    }
    for (size_t i = 0; i < std::min(upstream.size(), actual[batch].upstream.size()); ++i) {
      measured.upstream_error =
          std::max(measured.upstream_error, relative_error(actual[batch].upstream[i], upstream[i]));
    }
  }
  for (const auto& [which, result] : by_result) {
    if (result.error == 0) continue;
    measured.error = std::max(measured.error, result.error);
    measured.elements = std::min(measured.elements, std::max<int64_t>(result.elements, 1));
  }
  return measured;
}

bool Meter::is_blind() const {
  bool has_results = false;
  for (const Compared& batch : exact_) {
    for (const Tensor& result : batch.results) {
      has_results = true;
      const Tensor real = eval::converted(result, f64);
      const std::span elements(real.data<double>(), static_cast<size_t>(real.numel()));
      if (std::ranges::any_of(elements, [](double x) { return std::isfinite(x); })) return false;
    }
  }
  return has_results;
}

std::vector<std::optional<double>> Meter::own_errors(Layers& layers, const Choices& choices) const {
  std::vector<std::optional<double>> errors(layers.size());
  // For each variant, the layer of each probed use, in the graph's order.
  std::map<std::pair<size_t, size_t>, std::map<ValueId, size_t>> probed;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    for (const Layer::Use& use : layers[layer].uses) {
      if (choices[layer] == Precision::exact || !layers.is_probed(use)) continue;
      probed[{use.method, use.variant}][use.value] = layer;
    }
  }
  if (probed.empty()) return errors;
  SharedConstants packed;
  // A probe's sums are its first outputs, and so the first values that are judged.
  const std::vector<Compared> probes = run(layers.probe(choices), lossy_, packed, false);
  for (size_t batch = 0; batch < probes.size(); ++batch) {
    size_t next = 0;
    for (const auto& [value, layer] : probed[{calls_[batch].method, calls_[batch].variant}]) {
      const double difference = *probes[batch].results.at(next++).data<float>();
      const double exact = *probes[batch].results.at(next++).data<float>();
      if (!(exact > 0 && exact < infinity)) continue;
      const double error = std::isnan(difference) ? infinity : std::sqrt(difference / exact);
      errors[layer] = std::max(errors[layer].value_or(0), error);
    }
  }
  return errors;
}

}  // namespace fusee::detail
