#include "precision/measurement.h"

#include <cmath>

#include "eval/conversion.h"
#include "ir/builder.h"
#include "runtime/admission.h"
#include "runtime/session.h"

namespace fusee::detail {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// `Element` is float, or for any other dtype, a complex double.
template <class Element>
double relative_error(const Element* actual, const Element* exact, int64_t count) {
  double largest = 0, largest_difference = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double size = std::abs(exact[i]), difference = std::abs(actual[i] - exact[i]);
    if (!std::isfinite(size)) continue;
    if (!std::isfinite(difference)) return infinity;
    largest = std::max(largest, size);
    largest_difference = std::max(largest_difference, difference);
  }
  if (largest_difference == 0) return 0;
  if (largest == 0) return infinity;
  double squares = 0, squared_differences = 0;
  const auto square = [&](double x) { return (x / largest) * (x / largest); };
  for (int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(std::abs(exact[i]))) continue;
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
             const Backend& lossy, int threads)
    : batches_(std::move(batches)), lossy_(lossy), threads_(threads) {
  for (const auto& [arguments, method] : batches_) {
    in_batch(calls_.size(), [&] {
      Call call{static_cast<size_t>(method)};
      const Admission admission(original.methods.at(method), original.state.size());
      call.variant = admission.admit(arguments, call.symbols);
      calls_.push_back(std::move(call));
    });
  }
  SharedConstants packed;
  exact_ = run(original, exact, packed);
}

Meter::Results Meter::run(Program program, const Backend& backend, SharedConstants& packed) const {
  std::map<std::pair<size_t, size_t>, size_t> counts;
  for (const Call& call : calls_) {
    if (counts.contains({call.method, call.variant})) continue;
    Variant& variant = program.methods[call.method].variants[call.variant];
    const std::vector<ValueId> judged = judged_values(variant.graph);
    add_results(variant, program.state.size(), judged);
    counts[{call.method, call.variant}] = judged.size();
  }
  Session session(std::move(program), backend, threads_, packed);
  Results results;
  for (size_t i = 0; i < batches_.size(); ++i) {
    in_batch(i, [&] {
      const std::vector<Tensor> all = session.run(batches_[i].arguments, batches_[i].method, i);
      const auto judged = std::span(all).last(counts[{calls_[i].method, calls_[i].variant}]);
      results.emplace_back(judged.begin(), judged.end());
    });
  }
  return results;
}

Measurement Meter::measure(Program rewritten) {
  Results results;
  try {
    results = run(std::move(rewritten), lossy_, packed_);
  } catch (const InputError&) {
    return {infinity};  // The errors have broken one of the model's own checks.
  }
  Measurement measured;
  for (size_t batch = 0; batch < results.size(); ++batch) {
    for (size_t i = 0; i < exact_[batch].size(); ++i) {
      const double error = relative_error(results[batch].at(i), exact_[batch][i]);
      if (error == 0) continue;
      measured.error = std::max(measured.error, error);
      measured.elements =
          std::min(measured.elements, exact_[batch][i].numel() * std::ssize(results));
    }
  }
  return measured;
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
  const Results results = run(layers.probe(choices), lossy_, packed);
  for (size_t batch = 0; batch < results.size(); ++batch) {
    size_t next = 0;
    for (const auto& [value, layer] : probed[{calls_[batch].method, calls_[batch].variant}]) {
      const double difference = *results[batch].at(next++).data<float>();
      const double exact = *results[batch].at(next++).data<float>();
      if (!(exact > 0 && exact < infinity)) continue;
      const double error = std::isnan(difference) ? infinity : std::sqrt(difference / exact);
      errors[layer] = std::max(errors[layer].value_or(0), error);
    }
  }
  return errors;
}

}  // namespace fusee::detail
