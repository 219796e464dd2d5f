#include "aten/infer.h"

#include <algorithm>

#include "aten/call.h"
#include "fusee/error.h"
#include "ir/size_limits.h"

namespace fusee::detail::aten {
namespace {

// Writing an element to memory takes about as long as so many multiply-adds.
constexpr double element_cost = 16;

std::optional<std::vector<Node>> views_between(Value base, Value view) {
  std::vector<Node> steps;
  for (; view.id != base.id; view = view.operand(0)) {
    if (!view.node().is_view()) return std::nullopt;
    steps.push_back(view.node());
  }
  std::ranges::reverse(steps);
  return steps;
}

double work_of(const Graph& graph, Bindings samples) {
  std::vector<int64_t> symbols(samples.begin(), samples.end());
  for (size_t i = symbols.size(); i < graph.symbols().size(); ++i) {
    const Range& range = graph.symbols()[i].range;
    symbols.push_back(std::clamp<int64_t>(1, range.min, range.max));
  }
  double work = 0;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (node.is_view() || node.is<op::Input>()) continue;
    const auto shape = [&](size_t i) {
      return evaluate(graph[node.inputs[i]].type.shape, symbols);
    };
    try {
      const std::optional<Dims> summed = summed_sizes(node, shape);
      work += span_of(evaluate(node.type.shape, symbols)) *
              (element_cost + (summed ? span_of(*summed) : 0));
    } catch (const InputError&) {
      continue;  // The samples do not fit the call, which its conditions show.
    }
  }
  return work;
}

}  // namespace

Inferred infer(const Trace& trace, Bindings samples) {
  Graph graph;
  Scope scope(graph);
  for (const TraceSymbol& symbol : trace.symbols) scope.declare(symbol);
  for (const TraceInput& argument : trace.inputs) {
    const Alias alias(input(graph, argument.label, scope.type(argument.type)));
    scope.define(argument.id, {alias, argument.is_number});
  }
  const size_t inputs_checks = graph.checks().size();
  const TraceCall& traced = trace.calls.at(0);
  const std::optional<Table::Match> match = Table::instance().find(traced.op, traced.overload);
  if (!match) unsupported("");
  const Call call(scope, traced);
  std::vector<Value> values = match->entry->lower(call).values;
  call.refuse_unread_arguments();

  Inferred inferred{.returns = match->entry->returns, .in_place = match->in_place};
  if (match->in_place) {
    const Value target = call.self();
    for (int axis = 0; axis < std::min(target.rank(), values.at(0).rank()); ++axis) {
      graph.require(equal(target.size(axis), values[0].size(axis)), "a write keeps the shape");
    }
    values[0] = target;
  }
  const bool may_be_view = match->in_place || inferred.returns == Returns::view ||
                           inferred.returns == Returns::maybe_view;
  for (const Value value : values) {
    inferred.results.push_back({value.node().type});
    if (may_be_view) inferred.results.back().views = views_between(call.self(), value);
  }
  for (const Check& check : std::span(graph.checks()).subspan(inputs_checks)) {
    inferred.conditions.push_back(check.condition);
  }
  inferred.work = work_of(graph, samples);
  return inferred;
}

}  // namespace fusee::detail::aten
