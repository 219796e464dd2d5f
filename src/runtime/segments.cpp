#include "runtime/segments.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/mapped_file.h"
#include "passes/dependence.h"

namespace fusee::detail {
namespace {

using Instruction = Segments::Instruction;

class Cutter {
 public:
  Cutter(const Graph& graph, Segments& out)
      : graph_(graph), out_(out), constant_(constant_values(graph)), slots_(graph.size(), -1) {}

  void cut() {
    for (ValueId input : graph_.inputs()) slot(input);
    for (ValueId value = 0; value < graph_.size(); ++value) {
      take_checks_before(value);
      const Node& node = graph_[value];
      if (node.is<op::Receive>()) {
        out_.instructions.back().writes.push_back(slot(value));
      } else if (node.is<op::Seed>()) {
        add({.control = value, .writes = {slot(value)}});
      } else if (node.is<op::Assert>()) {
        // Every kernel is safe on any data, so the test can wait for the end of the segment.
        assertions_.push_back({.control = value, .reads = materialise(node.inputs)});
      } else if (is_control(node.op)) {
        add_control(value);
      } else if (!node.is<op::Input>() && !is_free(value)) {
        current_.nodes.insert(value);
      }
    }
    take_checks_before(graph_.size());
    out_.outputs = materialise(graph_.outputs());
    close_segment();
    for (const Part& part : parts_) build(part);
    find_releases();
  }

 private:
  // The values of the graph that make up one segment.
  struct Part {
    size_t instruction = 0;
    std::set<ValueId> nodes;
    std::set<ValueId> wanted;  // Free ones that control reads.
    std::set<ValueId> inputs;
  };

  // Whether every segment that reads a value computes it again. That keeps weights constant, and
  // views without memory. A reshape of another view may take a copy.
  bool is_free(ValueId value) const {
    const Node& node = graph_[value];
    if (constant_[value] || node.is<op::SizeValue>()) return true;
    if (!node.is<op::Reshape>()) return node.is_view();
    return graph_[node.inputs[0]].is<op::Reshape>() || !graph_[node.inputs[0]].is_view();
  }

  int slot(ValueId value) {
    if (slots_[value] < 0) slots_[value] = out_.slot_count++;
    return slots_[value];
  }

  std::vector<int> materialise(std::span<const ValueId> values) {
    std::vector<int> slots;
    for (ValueId value : values) {
      if (const auto* held = graph_[value].as<op::Constant>()) {
        if (slots_[value] < 0)
          out_.constants.emplace_back(slot(value), detached(held->value.dense()));
      } else if (is_free(value)) {
        current_.nodes.insert(value);
        current_.wanted.insert(value);
      }
      slots.push_back(slot(value));
    }
    return slots;
  }

  void take_checks_before(ValueId value) {
    const std::vector<Check>& late = graph_.late_checks();
    for (; next_check_ < late.size() && late[next_check_].before == value; ++next_check_) {
      checks_.push_back(late[next_check_]);
    }
  }

  void add(Instruction instruction) {
    instruction.depth = static_cast<int>(open_.size());
    out_.instructions.push_back(std::move(instruction));
  }

  void add_control(ValueId value) {
    const Node& node = graph_[value];
    Instruction instruction{.control = value, .reads = materialise(node.inputs)};
    close_segment();
    const auto here = static_cast<int>(out_.instructions.size());
    int start = here;
    if (node.is<op::Else>() || node.is<op::While>() || node.is<op::End>()) {
      start = open_.back().start;
      out_.instructions[open_.back().latest].partner = here;
      const bool in_loop = graph_[out_.instructions[start].control].is<op::Loop>();
      if (node.is<op::End>() && in_loop) instruction.partner = start;
      open_.pop_back();
    }
    add(std::move(instruction));
    if (!node.is<op::End>() && !node.is<op::Bind>()) open_.push_back({start, here});
  }

  void close_segment() {
    // Operands come before their readers, so a walk down meets the free nodes that it adds.
    for (auto at = current_.nodes.end(); at != current_.nodes.begin();) {
      for (ValueId operand : graph_[*--at].inputs) {
        if (is_free(operand)) {
          current_.nodes.insert(operand);
        } else if (!current_.nodes.contains(operand)) {
          current_.inputs.insert(operand);
          slot(operand);
        }
      }
    }
    if (!current_.nodes.empty() || !checks_.empty()) {
      current_.instruction = out_.instructions.size();
      add({.checks = std::move(checks_)});
      parts_.push_back(std::move(current_));
    }
    for (Instruction& assertion : assertions_) add(std::move(assertion));
    current_ = {};
    checks_.clear();
    assertions_.clear();
  }

  void declare_symbols(const Part& part, Instruction& segment) const {
    std::vector<int> used;
    for (ValueId value : part.inputs) {
      for (const Size& size : graph_[value].type.shape) size.collect_symbols(used);
    }
    for (ValueId value : part.nodes) {
      if (graph_[value].is<op::SizeValue>()) continue;
      std::ranges::copy(symbols_of(graph_[value].op), std::back_inserter(used));
    }
    const std::set<int> distinct(used.begin(), used.end());
    for (int i = 0; i < std::ssize(graph_.symbols()); ++i) {
      if (!distinct.contains(i)) {
        segment.graph.add_symbol({.range = {0, 0}});
        continue;
      }
      const auto position = static_cast<int>(segment.sizes.size());
      segment.symbols.push_back(i);
      segment.sizes.push_back(segment.graph.add_symbol({graph_.symbols()[i].range, position}));
      segment.graph.add(op::Input{cat('s', i), {i64, {}}});
    }
  }

  void build(const Part& part) {
    Instruction& segment = out_.instructions[part.instruction];
    Graph& graph = segment.graph;
    declare_symbols(part, segment);
    std::map<ValueId, ValueId> copies;
    for (ValueId value : part.nodes) {
      if (const auto* size = graph_[value].as<op::SizeValue>()) {
        segment.sizes.push_back(size->value);
        copies[value] = graph.add(op::Input{cat('%', value), {i64, {}}});
      }
    }
    for (ValueId value : part.inputs) {
      segment.reads.push_back(slots_[value]);
      copies[value] = graph.add(op::Input{cat('%', value), graph_[value].type});
    }
    for (ValueId value : part.nodes) {
      const Node& node = graph_[value];
      if (!copies.contains(value)) {
        std::vector<ValueId> operands;
        for (ValueId operand : node.inputs) operands.push_back(copies.at(operand));
        graph.set_origin(node.origin);
        copies[value] = graph.add(node.op, std::move(operands));
      }
      if (is_free(value) ? part.wanted.contains(value) : slots_[value] >= 0) {
        segment.writes.push_back(slots_[value]);
        graph.add_output(copies[value]);
      }
    }
  }

  void find_releases() {
    std::vector<Instruction>& all = out_.instructions;
    const auto count = static_cast<int>(all.size());
    std::vector<int> first(out_.slot_count, -1);
    std::vector<int> last(out_.slot_count, count);
    for (int at = count; at-- > 0;) {
      for (int slot : all[at].writes) first[slot] = at;
    }
    for (int at = 0; at < count; ++at) {
      for (int slot : all[at].reads) last[slot] = at;
    }
    for (int slot : out_.outputs) last[slot] = count;
    for (int at = 0; at < count; ++at) {
      const int loop = all[at].partner;
      if (loop < 0 || loop > at) continue;
      // What a loop reads from before it, every round needs.
      for (int slot = 0; slot < out_.slot_count; ++slot) {
        if (first[slot] < loop && loop < last[slot] && last[slot] <= at) last[slot] = at + 1;
      }
    }
    for (int slot = 0; slot < out_.slot_count; ++slot) {
      // Only segments release: control may have just written the slot for the next round.
      if (last[slot] >= count || all[last[slot]].control >= 0) continue;
      all[last[slot]].releases.push_back(slot);
    }
  }

  // The instructions of a block's `if` or `loop`, and of its latest part.
  struct OpenBlock {
    int start;
    int latest;
  };

  const Graph& graph_;
  Segments& out_;
  std::vector<bool> constant_;
  std::vector<int> slots_;  // Each value's, if it has one.
  std::vector<Part> parts_;
  std::vector<OpenBlock> open_;
  size_t next_check_ = 0;

  // Of the segment that is being gathered.
  Part current_;
  std::vector<Check> checks_;
  std::vector<Instruction> assertions_;
};

}  // namespace

Segments::Segments(const Graph& graph) { Cutter(graph, *this).cut(); }

}  // namespace fusee::detail
