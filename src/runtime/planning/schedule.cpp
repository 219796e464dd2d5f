#include "runtime/planning/schedule.h"

#include <set>

#include "core/mapped_file.h"
#include "eval/eval.h"
#include "passes/dependence.h"
#include "runtime/planning/views.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

Step reference_step(const Node& node) {
  return {
      .reads = node.inputs, .plan = [&node](Planner& planner) {
        std::vector<View> operands;
        double bytes = 0;
        for (ValueId operand : node.inputs) {
          operands.push_back(planner.read(operand));
          bytes += static_cast<double>(operands.back().bytes());
        }
        const View result = planner.result();
        const std::vector<int64_t> symbols(planner.symbols().begin(), planner.symbols().end());
        const Node sized{node.op, {}, {result.dtype, to_shape(result.shape)}, node.origin};
        planner.emit(
            {.kernel = "reference",
             .bytes = bytes + static_cast<double>(result.bytes()),
             .run = [sized, operands, result, symbols](const Frame& frame, int64_t, std::byte*) {
               std::vector<Tensor> tensors;
               for (const View& view : operands) tensors.push_back(as_tensor(frame, view));
               as_tensor(frame, result).copy_from(eval::evaluate(sized, tensors, symbols));
             }});
      }};
}

// The bytes that a tensor's distinct elements take.
int64_t distinct_bytes(const Tensor& tensor) {
  int64_t bytes = element_size(tensor.dtype());
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides()[axis] != 0) bytes *= tensor.shape()[axis];
  }
  return bytes;
}

std::vector<ValueId> owners_of(const Graph& graph, const Constants& constants) {
  std::vector<ValueId> owners(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    const bool borrows = graph[value].is_view() && !constants.known(value);
    owners[value] = borrows ? owners[graph[value].inputs[0]] : value;
  }
  return owners;
}

// A step may read past its operand and do that node's work itself, as integer products do.
void drop_unread(const Graph& graph, std::span<const ValueId> owners,
                 std::vector<Schedule::Entry>& entries) {
  std::vector<bool> read(graph.size());
  const auto mark = [&](ValueId value) { read[owners[value]] = true; };
  std::ranges::for_each(graph.outputs(), mark);
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (read[entry->group.result()]) std::ranges::for_each(entry->step.reads, mark);
  }
  std::erase_if(entries, [&](const Schedule::Entry& entry) { return !read[entry.group.result()]; });
}

// The first few groups, as far as each is read only once, by the next.
std::span<const Group> leading_chain(const std::vector<std::vector<ValueId>>& readers,
                                     std::span<const Group> groups) {
  constexpr size_t longest = 6;
  size_t count = 1;
  for (; count < std::min(groups.size(), longest); ++count) {
    const std::vector<ValueId>& reads = readers[groups[count - 1].result()];
    if (reads.size() != 1 || std::ranges::count(groups[count].nodes, reads[0]) == 0) break;
  }
  return groups.first(count);
}

}  // namespace

void evict_sources(const Graph& graph, ValueId constant) {
  for (ValueId source : ancestors(graph, constant)) {
    if (const auto* weight = graph[source].as<op::Constant>()) evict(weight->value);
  }
}

Schedule::Schedule(Graph optimised, const HostKernels& kernels, int threads,
                   SharedConstants& shared)
    : graph(std::move(optimised)), threads(threads), copy(kernels.copy) {
  Constants known(graph, shared);
  const ForEach in_parallel = [threads](int64_t count, const auto& body) {
    ParallelRegion(threads).for_each(count, 0, [&](int64_t index, std::byte*) { body(index); });
  };
  owners = owners_of(graph, known);
  const auto keep_if_constant = [&](ValueId read) {
    const ValueId value = owners[read];
    if (!known.known(value) || constants.contains(value)) return;
    // A transposed constant would cost a strided read in every call; a broadcast one costs none.
    const auto tensor = known.derive<Tensor>(value, "plain", [&](const Tensor& plain) {
      return detached(distinct_bytes(plain) == plain.bytes() ? plain.dense() : plain, in_parallel);
    });
    evict_sources(graph, value);
    weight_bytes += distinct_bytes(*tensor);
    constants.emplace(value, tensor);
  };

  std::vector<bool> computed(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    computed[value] =
        !known.known(value) && !graph[value].is_view() && !graph[value].is<op::Input>();
  }
  const FusionRules rules{.fuses = [&](ValueId value) { return kernels.fuses(graph, value); },
                          .anchors = [&](ValueId value) { return kernels.anchors(graph, value); }};
  const std::vector<Group> groups = form_groups(graph, computed, rules);
  const auto readers = graph.readers();
  std::set<std::pair<ValueId, size_t>> evicted;  // With the kind of reader, for each packs anew.
  for (std::span<const Group> rest = groups; !rest.empty();) {
    std::span<const Group> chain = leading_chain(readers, rest);
    std::optional<Step> step;
    if (kernels.join && chain.size() > 1) step = kernels.join(graph, known, chain);
    if (!step) {
      chain = rest.first(1);
      step = kernels.select(graph, known, chain[0]);
    }
    const bool is_reference = !step;
    if (is_reference) step = reference_step(graph[chain[0].result()]);
    rest = rest.subspan(chain.size());
    std::ranges::for_each(step->reads, keep_if_constant);
    Group group;
    for (const Group& part : chain) {
      group.nodes.insert(group.nodes.end(), part.nodes.begin(), part.nodes.end());
      for (ValueId operand : graph[part.first()].inputs) {
        if (known.known(operand) &&
            evicted.emplace(operand, graph[part.first()].op.index()).second) {
          evict_sources(graph, operand);
        }
      }
    }
    weight_bytes += step->packed_bytes;
    entries.push_back({std::move(group), std::move(*step), chain.size() > 1, is_reference});
  }
  std::ranges::for_each(graph.outputs(), keep_if_constant);
  drop_unread(graph, owners, entries);
  producers.assign(graph.size(), -1);
  for (int at = 0; at < std::ssize(entries); ++at) producers[entries[at].group.result()] = at;
}

}  // namespace fusee::detail
