#include <unordered_map>
#include <unordered_set>

#include "aten/call.h"
#include "aten/lower_call.h"
#include "core/out_of_memory.h"
#include "fusee/error.h"

namespace fusee::detail::aten {
namespace {

Refusal refusal_of(const TraceCall& call, std::string reason) {
  return {cat(call.op.find('.') == std::string::npos ? "aten." : "", call.op,
              call.overload.empty() ? "" : ".", call.overload),
          std::move(reason), call.origin};
}

class TraceLowering {
 public:
  TraceLowering(const Trace& trace, std::span<const State> state) : trace_(trace), scope_(graph_) {
    for (const TraceSymbol& symbol : trace.symbols) scope_.declare(symbol);
    for (const TraceInput& argument : trace.inputs) {
      inputs_.emplace_back(input(graph_, argument.label, scope_.type(argument.type)));
      scope_.define(argument.id, {inputs_.back(), argument.is_number});
    }
    std::unordered_map<std::string_view, size_t> positions;
    for (const auto& [name, initial] : state) {
      positions.emplace(name, inputs_.size());
      inputs_.emplace_back(input(graph_, name, {initial.dtype(), to_shape(initial.shape())}));
    }
    for (const TraceWeight& weight : trace.weights) {
      const auto found = positions.find(weight.name);
      const Alias alias =
          found == positions.end() ? Alias(constant(graph_, weight.value)) : inputs_[found->second];
      weights_.push_back(alias);
      scope_.define(weight.id, {alias});
    }
    for (const TraceGuard& guard : trace.guards) {
      graph_.set_origin(std::make_shared<const Origin>(guard.origin));
      graph_.require(scope_.size(guard.condition), "it takes the path that was captured");
    }
  }

  void lower_calls(std::vector<Refusal>& refusals) {
    bool blind = false;  // Whether a result is missing, which may be why later calls fail.
    for (const TraceCall& call : trace_.calls) {
      graph_.set_origin(std::make_shared<const Origin>(call.origin));
      try {
        lower_call(scope_, call);
      } catch (const OutOfMemory&) {
        throw;
      } catch (const Error& error) {
        if (!blind || !is_supported(call.op, call.overload)) {
          refusals.push_back(refusal_of(call, error.what()));
        }
        blind = !stand_in_for(call) || blind;
      }
    }
    graph_.set_origin(nullptr);
  }

  // Adds the weights that the trace wrote to, if they are not there yet.
  void collect_state(std::vector<State>& state) const {
    std::unordered_set<std::string> names;
    for (const State& each : state) names.insert(each.name);
    for (size_t i = 0; i < weights_.size(); ++i) {
      const TraceWeight& weight = trace_.weights[i];
      if (weights_[i].written() && names.insert(weight.name).second) {
        state.push_back({weight.name, weight.value});
      }
    }
  }

  Variant finish() {
    Alias::finish_writes();
    for (const Argument& output : trace_.outputs) {
      graph_.add_output(Arg(scope_, output, "result").tensor().id);
    }
    std::vector<int> writes;
    for (int position = 0; position < std::ssize(inputs_); ++position) {
      if (!inputs_[position].written()) continue;
      writes.push_back(position);
      graph_.add_output(inputs_[position].read().id);
    }
    graph_.drop_unused_nodes();
    return {std::move(graph_), std::move(writes)};
  }

 private:
  // Defines a refused call's results, so that the calls after it can be judged too.
  bool stand_in_for(const TraceCall& call) {
    try {
      for (const TraceResult& result : call.results) {
        if (result.id < 0) continue;
        if (!result.type) return false;
        scope_.define(result.id, {Alias(input(graph_, "", scope_.type(*result.type)))});
      }
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  const Trace& trace_;
  Graph graph_;
  Scope scope_;
  std::vector<Alias> inputs_;
  std::vector<Alias> weights_;
};

// The result's state is `assumed`, and then what else the traces turn out to write to.
Lowered lower_with_state(std::span<const Trace> traces, const std::vector<State>& assumed) {
  Lowered lowered{.state = assumed};
  for (const Trace& trace : traces) {
    TraceLowering lowering(trace, assumed);
    lowering.lower_calls(lowered.refusals);
    if (!lowered.refusals.empty()) break;
    lowering.collect_state(lowered.state);
    lowered.variants.push_back(lowering.finish());
  }
  return lowered;
}

}  // namespace

Lowered lower(std::span<const Trace> traces) {
  Lowered lowered = lower_with_state(traces, {});
  if (lowered.state.empty() || !lowered.refusals.empty()) return lowered;
  // Only lowering shows which weights are state, and they have to be inputs from the start.
  return lower_with_state(traces, lowered.state);
}

}  // namespace fusee::detail::aten
