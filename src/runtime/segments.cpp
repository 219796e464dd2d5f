#include "runtime/segments.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "core/mapped_file.h"
#include "core/size_renaming.h"
#include "passes/dependence.h"
#include "runtime/liveness.h"

namespace fusee::detail {
namespace {

using Instruction = Segments::Instruction;

// Or else a chain that grows from one segment to the next would take quadratic time.
constexpr int longest_free_chain = 64;

// Such a reshape, which follows each integer index, suits any strides.
bool only_changes_unit_axes(const Graph& graph, const Node& reshape) {
  const auto others = std::views::filter([](const Size& size) { return size != 1; });
  return std::ranges::equal(reshape.type.shape | others,
                            graph[reshape.inputs[0]].type.shape | others);
}

// The values that every segment which reads them computes again. That keeps weights constant, and
// views without memory.
std::vector<bool> free_values(const Graph& graph) {
  std::vector<bool> free(graph.size());
  std::vector<bool> constant(graph.size());
  std::vector<bool> strided(graph.size());  // The views that may not be dense.
  std::vector<int> chain(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    bool of_constants = true;
    for (ValueId operand : node.inputs) {
      of_constants = of_constants && constant[operand];
      if (free[operand]) chain[value] = std::max(chain[value], chain[operand] + 1);
    }
    if (chain[value] > longest_free_chain) continue;
    constant[value] = of_constants && ignores_the_call(node);
    const bool is_reshape = node.is<op::Reshape>();
    const bool may_copy =
        is_reshape && strided[node.inputs[0]] && !only_changes_unit_axes(graph, node);
    free[value] = constant[value] || node.is<op::SizeValue>() || (node.is_view() && !may_copy);
    strided[value] = node.is_view() && !may_copy && (!is_reshape || strided[node.inputs[0]]);
  }
  return free;
}

Op with_symbols(Op op, const std::function<Size(int)>& rename) {
  const auto rename_all = [&](Shape& shape) {
    for (Size& size : shape) size = renamed(size, rename);
  };
  const auto change = [&]<class T>(std::string_view, T& attribute) {
    if constexpr (std::is_same_v<T, Size>) attribute = renamed(attribute, rename);
    if constexpr (std::is_same_v<T, Shape>) rename_all(attribute);
    if constexpr (std::is_same_v<T, Type>) rename_all(attribute.shape);
  };
  std::visit([&](auto& which) { which.fields(change); }, op);
  return op;
}

class Cutter {
 public:
  Cutter(const Graph& graph, Segments& out)
      : graph_(graph), out_(out), free_(free_values(graph)), slots_(graph.size(), -1) {}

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

  bool is_free(ValueId value) const { return free_[value]; }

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

  // Gives the segment's own symbol for each of the whole graph's that it uses.
  std::map<int, Size> declare_symbols(const Part& part, Instruction& segment) const {
    std::vector<int> used;
    for (ValueId value : part.inputs) {
      for (const Size& size : graph_[value].type.shape) size.collect_symbols(used);
    }
    for (ValueId value : part.nodes) {
      if (graph_[value].is<op::SizeValue>()) continue;
      std::ranges::copy(symbols_of(graph_[value].op), std::back_inserter(used));
    }
    std::map<int, Size> own;
    for (int symbol : std::set<int>(used.begin(), used.end())) {
      const Range& range = graph_.symbols()[symbol].range;
      own[symbol] = segment.graph.add_symbol({range, static_cast<int>(segment.sizes.size())});
      segment.symbols.push_back(symbol);
      segment.sizes.push_back(Size::symbol(symbol, range));
      segment.graph.add(op::Input{cat('s', symbol), {i64, {}}});
    }
    return own;
  }

  void build(const Part& part) {
    Instruction& segment = out_.instructions[part.instruction];
    Graph& graph = segment.graph;
    const std::map<int, Size> own = declare_symbols(part, segment);
    const auto rename = [&](int symbol) { return own.at(symbol); };
    std::map<ValueId, ValueId> copies;
    for (ValueId value : part.nodes) {
      if (const auto* size = graph_[value].as<op::SizeValue>()) {
        segment.sizes.push_back(size->value);
        copies[value] = graph.add(op::Input{cat('%', value), {i64, {}}});
      }
    }
    for (ValueId value : part.inputs) {
      segment.reads.push_back(slots_[value]);
      copies[value] =
          graph.add(with_symbols(op::Input{cat('%', value), graph_[value].type}, rename));
    }
    for (ValueId value : part.nodes) {
      const Node& node = graph_[value];
      if (!copies.contains(value)) {
        std::vector<ValueId> operands;
        for (ValueId operand : node.inputs) operands.push_back(copies.at(operand));
        graph.set_origin(node.origin);
        copies[value] = graph.add(with_symbols(node.op, rename), std::move(operands));
      }
      if (is_free(value) ? part.wanted.contains(value) : slots_[value] >= 0) {
        segment.writes.push_back(slots_[value]);
        graph.add_output(copies[value]);
      }
    }
  }

  // For each instruction, the `end` of the innermost loop that repeats it, or -1.
  std::vector<int> loop_ends() const {
    const std::vector<Instruction>& all = out_.instructions;
    std::vector<int> ends(all.size(), -1);
    std::vector<int> open;
    for (auto at = static_cast<int>(all.size()); at-- > 0;) {
      if (!open.empty() && all[open.back()].partner == at) open.pop_back();
      if (all[at].partner >= 0 && all[at].partner < at) open.push_back(at);
      if (!open.empty()) ends[at] = open.back();
    }
    return ends;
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
    const std::vector<int> ends = loop_ends();
    for (int slot = 0; slot < out_.slot_count; ++slot) {
      if (last[slot] == count) continue;
      // What a loop reads from before it, every round needs.
      for (int end = ends[last[slot]]; end >= 0 && first[slot] < all[end].partner;
           end = ends[all[end].partner]) {
        last[slot] = end + 1;
      }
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
  std::vector<bool> free_;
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

Segments::Segments(const Graph& graph) {
  Cutter(graph, *this).cut();
  find_last_reads(graph, *this);
}

}  // namespace fusee::detail
