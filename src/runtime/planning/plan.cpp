#include "runtime/planning/plan.h"

#include "fusee/error.h"
#include "runtime/planning/in_place.h"
#include "runtime/planning/regions.h"
#include "runtime/planning/tiling.h"

namespace fusee::detail {
namespace {

// A call has passed the checks of the graph as it was before the passes. Those that the passes
// added should follow from them, but kernels rely on it, and so it is not taken on trust.
void require_checks(const Graph& graph, Bindings symbols) {
  for (const Check& check : graph.checks()) {
    if (check.condition.evaluate(symbols) != 0) continue;
    throw InputError(cat("These sizes do not fit the model as Fusee rearranged it, which needs ",
                         check.condition, ", so that ", printable(check.reason),
                         located(check.origin), '.'));
  }
}

std::optional<InPlaceUpdates> prepare_updates(PlanBuilder& builder, std::span<const Job> jobs) {
  const Schedule& schedule = builder.schedule();
  if (std::ranges::none_of(schedule.entries, [&](const Schedule::Entry& entry) {
        return is_update(schedule.graph[entry.group.result()]);
      })) {
    return std::nullopt;
  }
  InPlaceUpdates updates(builder);
  for (const Job& job : jobs) {
    for (ValueId value : job.reads(schedule)) updates.note_read(job.entry, value);
  }
  for (ValueId output : schedule.graph.outputs()) {
    updates.note_read(static_cast<int>(schedule.entries.size()), output);
  }
  return updates;
}

}  // namespace

Plan make_plan(const Schedule& schedule, Bindings symbols, std::span<const int> writes) {
  const Graph& graph = schedule.graph;
  require_checks(graph, symbols);
  const std::vector<Job> jobs = find_jobs(schedule, symbols);
  PlanBuilder builder(schedule, symbols, schedule.threads);
  std::optional<InPlaceUpdates> updates = prepare_updates(builder, jobs);
  for (int64_t input = 0; input < std::ssize(graph.inputs()); ++input) {
    const ValueId value = graph.inputs()[input];
    builder.place(value, builder.add_buffer({Plan::Place::Kind::input, input},
                                            graph[value].type.dtype, builder.shape(value)));
  }
  for (const int input : writes) {
    if (input < 0 || !updates) continue;
    updates->note_owner(graph.inputs()[input], builder.read(graph.inputs()[input]));
  }

  std::map<int, std::vector<int>> regions;
  for (const auto& [entry, region] : jobs) {
    builder.advance_to(entry);
    const ValueId value = schedule.entries[entry].group.result();
    if (is_update(graph[value]) && updates->plan(entry)) continue;
    const View result = builder.temporary(graph[value].type.dtype, builder.shape(value));
    if (region) {
      plan_in_tiles(builder, *region, result);
      regions[entry] = region->entries;
    } else {
      builder.plan_step(entry, result);
    }
    builder.place(value, result);
    if (updates) updates->note_owner(value, result);
  }

  builder.advance_to(static_cast<int>(schedule.entries.size()));
  const size_t results = graph.outputs().size() - writes.size();
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    builder.hand_over(graph.outputs()[i], i < results ? -1 : writes[i - results]);
  }
  Plan plan = builder.finish();
  plan.regions = std::move(regions);
  return plan;
}

}  // namespace fusee::detail
