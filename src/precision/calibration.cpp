#include "precision/calibration.h"

#include "fusee/error.h"
#include "passes/fold_long_constants.h"

namespace fusee::detail {
namespace {

Program without_deep_constants(Program program) {
  for (Variant& variant : program.methods.at(0).variants)
    variant.graph = fold_deep_constants(variant.graph);
  return program;
}

}  // namespace

// A probe's outputs are the variant's own, each site's summary, the variant's position, and then
// the new state once more. That alone counts as written.
Calibration::Calibration(Program program)
    : program_(without_deep_constants(std::move(program))),
      probe_{{program_.methods.at(0)}, program_.state},
      sites_(find_sites(program_)) {
  for (const Site& site : sites_) {
    statistics_.resize(std::max(statistics_.size(), site.filters + 1));
  }
  for (auto& [graph, writes] : probe_.methods[0].variants) {
    const size_t variant = probed_.size();
    const std::vector<ValueId> outputs = graph.outputs();
    probed_.emplace_back();
    for (size_t i = 0; i < sites_.size(); ++i) {
      if (sites_[i].variant != variant) continue;
      probed_.back().push_back(i);
      for (const Value part : Statistics::summarise({&graph, graph[sites_[i].conv].inputs[0]})) {
        graph.add_output(part.id);
      }
    }
    graph.add_output(scalar(graph, i64, static_cast<double>(variant)).id);
    const auto arguments = static_cast<int>(graph.inputs().size() - program_.state.size());
    for (size_t i = 0; i < writes.size(); ++i) {
      if (writes[i] >= arguments) graph.add_output(outputs[outputs.size() - writes.size() + i]);
    }
    std::erase_if(writes, [&](int input) { return input < arguments; });
  }
}

void Calibration::observe(Session& session, std::span<const Tensor> arguments) {
  std::vector<Tensor> on_host;
  for (const Tensor& argument : arguments) on_host.push_back(argument.to({}));
  const std::vector<Tensor> outputs = session.run(on_host, 0, batches_++);
  const std::vector<size_t>& probed = probed_.at(*outputs.back().data<int64_t>());
  auto summaries = std::span(outputs).last(probed.size() * Statistics::summary_size + 1);
  for (const size_t index : probed) {
    const Site& site = sites_[index];
    if (!statistics_[site.filters].add(summaries)) {
      const Node& conv = program_.methods[0].variants[site.variant].graph[site.conv];
      throw InputError(cat("The input of a convolution", located(conv.origin),
                           " is not finite, or too large to square in float32."));
    }
    summaries = summaries.subspan(Statistics::summary_size);
  }
}

Program Calibration::finish(int threads) const {
  if (batches_ == 0) throw InputError("calibration has no batch. It needs at least one.");
  return quantise_statically(program_, sites_, statistics_, threads);
}

}  // namespace fusee::detail
