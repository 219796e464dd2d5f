#include "runtime/report.h"

#include <cstdio>
#include <map>
#include <set>

#include "fusee/error.h"
#include "ir/symbol_sources.h"

namespace fusee::detail {
namespace {

using Row = std::vector<std::string>;

std::string one_decimal(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.1f", value);
  return text;
}

std::string place(const Origin& origin) {
  return printable(origin.module.empty() ? origin.source : origin.module);
}

Row timing(const StepReport& step, double total_seconds) {
  const auto rate = [&](double amount) {
    return amount > 0 && step.seconds > 0 ? one_decimal(amount / step.seconds / 1e9) : "";
  };
  return {one_decimal(step.seconds * 1e6),
          one_decimal(total_seconds > 0 ? 100 * step.seconds / total_seconds : 0), rate(step.flops),
          rate(step.bytes)};
}

void accumulate(StepReport& total, const StepReport& step) {
  total.seconds += step.seconds;
  total.flops += step.flops;
  total.bytes += step.bytes;
}

// "layer.3.output" as "layer.*.output", so that repeated blocks add up.
std::string module_pattern(const StepReport& step) {
  std::string pattern;
  const std::string path = printable(step.origin.module) + '.';
  for (size_t start = 0, end = 0; (end = path.find('.', start)) != std::string::npos;
       start = end + 1) {
    const std::string part = path.substr(start, end - start);
    const bool index = !part.empty() && part.find_first_not_of("0123456789") == std::string::npos;
    pattern += cat(start == 0 ? "" : ".", index && start > 0 ? "*" : part);
  }
  return pattern.empty() ? "(top level)" : pattern;
}

std::string totals(const PlanReport& profile, double total_seconds, const std::string& heading,
                   const std::function<std::string(const StepReport&)>& key) {
  std::map<std::string, StepReport> sums;
  for (const StepReport& step : profile.steps) accumulate(sums[key(step)], step);
  std::vector<std::pair<std::string, StepReport>> sorted(sums.begin(), sums.end());
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const auto& sum) { return sum.second.seconds; });
  std::vector<Row> rows = {{"us", "%", "GFLOP/s", "GB/s", heading}};
  for (const auto& [name, sum] : sorted) {
    rows.push_back(timing(sum, total_seconds));
    rows.back().push_back(name);
  }
  return format_table(rows, 4);
}

// Sizes that pass a graph's checks, to show a plan for. Small multiples of 32 suit most models.
std::optional<std::vector<int64_t>> sample_sizes(const Graph& graph) {
  const size_t count = graph.symbols().size();
  std::vector<int64_t> symbols(count);
  const auto fails = [&](const Check& check) {
    try {
      return check.condition.evaluate(symbols) == 0;
    } catch (const InputError&) {
      return true;
    }
  };
  std::vector<std::vector<const Check*>> checks_of(count);
  for (const Check& check : graph.checks()) {
    std::vector<int> used;
    check.condition.collect_symbols(used);
    for (int symbol : std::set(used.begin(), used.end())) checks_of[symbol].push_back(&check);
  }
  const auto failures = [&](size_t i) {
    return std::ranges::count_if(checks_of[i], [&](const Check* check) { return fails(*check); });
  };
  const auto set = [&](size_t i, int64_t value) {
    symbols[i] = std::clamp(value, graph.symbols()[i].range.min, graph.symbols()[i].range.max);
  };
  const std::vector<SymbolSource> sources = symbol_sources(graph);
  for (size_t i = 0; i < count; ++i) set(i, sources[i].axis == 0 ? 1 : 32);
  for (size_t round = 0; round < 2 * count; ++round) {
    const size_t i = round % count;
    std::pair best(failures(i), symbols[i]);
    for (int64_t value = 0; value <= 1024 && best.first > 0; ++value) {
      set(i, value);
      if (const auto left = failures(i); left < best.first) best = {left, symbols[i]};
    }
    symbols[i] = best.second;
  }
  return std::ranges::none_of(graph.checks(), fails) ? std::optional(symbols) : std::nullopt;
}

std::string format_signature(const Program& program, const Method& method, const Variant& variant) {
  const Graph& graph = variant.graph;
  const std::set<int> writes(variant.writes.begin(), variant.writes.end());
  std::vector<Row> rows;
  const int arguments = static_cast<int>(graph.inputs().size() - program.state.size());
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    const op::Input& input = *graph[graph.inputs()[i]].as<op::Input>();
    const bool written = writes.contains(i);
    rows.push_back({i < arguments ? "argument" : "state", printable(input.label),
                    cat(input.type, written ? ", written to" : "")});
  }
  for (size_t i = 0; i < graph.outputs().size() - variant.writes.size(); ++i) {
    rows.push_back({"result", cat(i), cat(graph[graph.outputs()[i]].type)});
  }
  std::string out = rows.empty() ? "" : format_table(rows, 0);
  for (const FixedSize& fixed : method.fixed_sizes) {
    const op::Input& input = *graph[graph.inputs().at(fixed.input)].as<op::Input>();
    const Size& size = input.type.shape.at(fixed.axis);
    if (!size.is_constant()) continue;
    out += cat("  ", printable(input.label), ".shape[", fixed.axis, "] is fixed at ", size, " by ",
               printable(fixed.source), '\n');
  }
  for (size_t i = 0; i < graph.symbols().size(); ++i) {
    const Range& range = graph.symbols()[i].range;
    if (range.min == range.max) continue;
    if (range.min > 0) out += cat("  needs s", i, " >= ", range.min, '\n');
    if (range.max < Range::highest) out += cat("  needs s", i, " <= ", range.max, '\n');
  }
  for (const Check& check : graph.checks()) {
    out += cat("  needs ", check.condition, ", so that ", printable(check.reason),
               located(check.origin), '\n');
  }
  return out;
}

std::string format_plan(const Variant& variant, const Executable& executable) {
  const std::optional<std::vector<int64_t>> symbols = sample_sizes(variant.graph);
  if (!symbols) return "  profile() shows the steps for given arguments.\n";
  const PlanReport plan = executable.describe_in_place(*symbols, variant.writes);
  std::string out = cat("  steps: ", plan.steps.size());
  for (size_t i = 0; i < symbols->size(); ++i) {
    out += cat(i == 0 ? ", shown for s" : ", s", i, " = ", (*symbols)[i]);
  }
  std::vector<Row> rows = {{"step", "operators", "kernel", "result", "module"}};
  for (const StepReport& step : plan.steps) {
    rows.push_back(
        {cat(rows.size()), step.operators, step.kernel, step.result, place(step.origin)});
  }
  return cat(out, '\n', format_table(rows, 1), "  memory: weights ",
             format_bytes(plan.weight_bytes), ", arena ", format_bytes(plan.arena_bytes), '\n');
}

}  // namespace

std::string format_table(const std::vector<Row>& rows, size_t numeric) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string out;
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - row[i].size(), ' ');
      line += "  " + (i < numeric ? gap + row[i] : row[i] + gap);
    }
    out += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return out;
}

std::string format_profile(const PlanReport& profile) {
  StepReport total;
  for (const StepReport& step : profile.steps) accumulate(total, step);
  std::vector<Row> rows = {
      {"us", "%", "GFLOP/s", "GB/s", "operators", "kernel", "result", "module"}};
  for (const StepReport& step : profile.steps) {
    rows.push_back(timing(step, total.seconds));
    rows.back().insert(rows.back().end(),
                       {step.operators, step.kernel, step.result, place(step.origin)});
  }
  rows.push_back(timing(total, total.seconds));
  rows.back().emplace_back("total");
  return cat(
      format_table(rows, 4), '\n', totals(profile, total.seconds, "module", module_pattern), '\n',
      totals(profile, total.seconds, "kernel", [](const StepReport& step) { return step.kernel; }));
}

std::string format_method(const Program& program, const Method& method,
                          std::span<const std::unique_ptr<Executable>> executables) {
  std::string out;
  for (size_t i = 0; i < method.variants.size(); ++i) {
    const Variant& variant = method.variants[i];
    out += cat(i == 0 ? "" : "\n", printable(method.name));
    if (method.variants.size() > 1) out += cat(", variant ", i + 1, " of ", method.variants.size());
    out += cat('\n', format_signature(program, method, variant),
               format_plan(variant, *executables[i]));
  }
  return out;
}

}  // namespace fusee::detail
