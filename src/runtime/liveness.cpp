#include "runtime/liveness.h"

#include <set>

#include "runtime/planning/in_place.h"

namespace fusee::detail {
namespace {

using Instruction = Segments::Instruction;

// The position of the input that a value is, but for its shape and the parts that were updated.
int updated_input(const Graph& graph, ValueId value) {
  bool is_updated = false;
  for (;; value = graph[value].inputs[0]) {
    const Node& node = graph[value];
    if (is_update(node)) {
      is_updated = true;
    } else if (!node.is<op::Reshape>() && !node.is<op::Transpose>()) {
      break;
    }
  }
  if (!is_updated || !graph[value].is<op::Input>()) return -1;
  return static_cast<int>(std::ranges::find(graph.inputs(), value) - graph.inputs().begin());
}

bool holds(const std::vector<int>& slots, int slot) { return std::ranges::count(slots, slot) > 0; }

class Liveness {
 public:
  Liveness(const Graph& graph, const Segments& segments)
      : graph_(graph), all_(segments.instructions), last_read_(segments.slot_count, -1) {
    int repeated_until = -1;  // The end of the outermost loop.
    std::vector<int> loop_ends(all_.size(), -1);
    for (int at = 0; at < std::ssize(all_); ++at) {
      if (all_[at].partner >= 0 && all_[at].partner < at) loop_ends[all_[at].partner] = at;
    }
    for (int at = 0; at < std::ssize(all_); ++at) {
      repeated_until = std::max(repeated_until, loop_ends[at]);
      for (int slot : all_[at].reads) last_read_[slot] = std::max(at, repeated_until);
    }
    for (int slot : segments.outputs) last_read_[slot] = static_cast<int>(all_.size());
  }

  // Whether a call that has done an instruction may read what it found in a slot again.
  bool is_read_after(int start, int slot) const {
    std::set<int> seen;
    for (std::vector<int> pending = {start}; !pending.empty();) {
      const int at = pending.back();
      pending.pop_back();
      for (const auto& [next, giver] : successors(at)) {
        if (next > last_read_[slot] || (giver >= 0 && holds(all_[giver].writes, slot))) continue;
        if (next == std::ssize(all_) || holds(all_[next].reads, slot)) return true;
        if (!seen.insert(next).second) continue;
        // Or else many long searches would take quadratic time.
        if (seen.size() > longest_search) return true;
        pending.push_back(next);
      }
    }
    return false;
  }

 private:
  static constexpr size_t longest_search = 256;

  struct Edge {
    int next;
    int giver;  // The instruction whose `writes` are written on the way, or -1.
  };

  std::vector<Edge> successors(int at) const {
    const int partner = all_[at].partner;
    if (partner < 0 || graph_[all_[at].control].is<op::Loop>()) return {{at + 1, at}};
    const Node& node = graph_[all_[at].control];
    if (node.is<op::If>()) return {{at + 1, -1}, {partner + 1, -1}};
    if (node.is<op::While>()) return {{at + 1, -1}, {partner + 1, partner}};
    return {{partner + 1, partner}};
  }

  const Graph& graph_;
  const std::vector<Instruction>& all_;
  std::vector<int> last_read_;  // Past this instruction, a slot is never read.
};

}  // namespace

void find_last_reads(const Graph& graph, Segments& segments) {
  const Liveness liveness(graph, segments);
  for (int at = 0; at < std::ssize(segments.instructions); ++at) {
    Instruction& instruction = segments.instructions[at];
    if (instruction.control >= 0) {
      const Node& node = graph[instruction.control];
      if (!node.is<op::Loop>() && !node.is<op::Else>() && !node.is<op::End>()) continue;
      for (int slot : instruction.reads) {
        if (!liveness.is_read_after(at, slot)) instruction.moves.push_back(slot);
      }
      continue;
    }
    const std::vector<ValueId>& outputs = instruction.graph.outputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const int input = updated_input(instruction.graph, outputs[i]);
      const auto read = input - std::ssize(instruction.sizes);
      if (read < 0 || holds(instruction.updates, input) ||
          liveness.is_read_after(at, instruction.reads[read])) {
        continue;
      }
      instruction.updates.resize(outputs.size(), -1);
      instruction.updates[i] = input;
    }
  }
}

}  // namespace fusee::detail
