#include "aten/blocks.h"

#include <algorithm>
#include <set>
#include <utility>

#include "aten/call.h"
#include "fusee/error.h"

namespace fusee::detail::aten {
namespace {

Value truth(Value condition) { return convert(reshape(condition, {}), boolean); }

void mark(Graph& graph, Op op, std::span<const Value> values) {
  std::vector<ValueId> ids;
  for (Value value : values) ids.push_back(value.id);
  graph.add(std::move(op), std::move(ids));
}

// A receive whose sizes are those of `type`, or new symbols on the axes that vary.
Value receive(Graph& graph, Type type, const std::vector<bool>& varies) {
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (varies[axis]) type.shape[axis] = graph.add_symbol({.from_data = true});
  }
  return {&graph, graph.add(op::Receive{{}, std::move(type)})};
}

// For each axis, whether the sizes may differ.
std::vector<bool> differences(const Type& a, const Type& b, std::string_view where) {
  if (a.dtype != b.dtype || a.rank() != b.rank()) {
    unsupported(cat("a value that is ", a, " in one ", where, " and ", b, " in another"));
  }
  std::vector<bool> differs;
  for (int axis = 0; axis < a.rank(); ++axis) differs.push_back(a.shape[axis] != b.shape[axis]);
  return differs;
}

bool contains(std::span<const Alias> tensors, const Alias& tensor) {
  return std::ranges::any_of(tensors, [&](const Alias& each) { return each.is(tensor); });
}

// The outer memory that a block is known to write to, or to make unknown.
struct Effects {
  std::vector<Alias> written;
  std::vector<Alias> unknown;
  int64_t since = Journal::clock();

  void read_into(std::vector<Value>& values) const {
    for (const Alias& memory : written) values.push_back(memory.read());
  }

  void apply(std::span<const Value> values) const {
    for (size_t i = 0; i < written.size(); ++i) written[i].write(values[i]);
    for (const Alias& memory : unknown) memory.make_unknown();
  }
};

// Puts the scope's names and all outer memory back as they were when the block began.
class Block {
 public:
  explicit Block(Scope& scope) : scope_(scope) { scope.enter(); }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { scope_.leave(); }

  // Adds what the block has done so far, and tells whether any of it is new.
  bool extend(Effects& effects) const {
    bool grown = false;
    for (const Alias& memory : journal_.written()) {
      // The first branch's own memory is older than the second branch, but new in each attempt.
      if (!memory.existed_at(effects.since)) continue;
      std::vector<Alias>& list = memory.is_unknown() ? effects.unknown : effects.written;
      if (contains(list, memory) || contains(effects.unknown, memory)) continue;
      list.push_back(memory);
      grown = true;
    }
    std::erase_if(effects.written, [&](const Alias& x) { return contains(effects.unknown, x); });
    return grown;
  }

 private:
  Scope& scope_;
  Journal journal_;
};

// Receives values of the types of these, which are of one type in every branch and round.
std::vector<Value> receive_like(std::span<const Value> values) {
  std::vector<Value> received;
  for (Value value : values) {
    received.push_back(receive(*value.graph, value.node().type, std::vector<bool>(value.rank())));
  }
  return received;
}

struct Branch {
  Entries outputs;
  std::vector<Value> values;  // Of the outputs, and then of the memory that is written to.
};

// Gives nothing if the branch has an effect that was not known.
std::optional<Branch> lower_branch(Scope& scope, const std::function<Entries()>& lower, Op closing,
                                   Effects& effects) {
  const Block block(scope);
  Branch branch{.outputs = lower()};
  if (block.extend(effects)) return std::nullopt;
  for (const Scope::Entry& output : branch.outputs) branch.values.push_back(output.alias.read());
  effects.read_into(branch.values);
  mark(scope.graph(), std::move(closing), branch.values);
  return branch;
}

Entries join_branches(Graph& graph, const Branch& then, const Branch& otherwise,
                      const Effects& effects) {
  std::vector<Value> received;
  for (size_t i = 0; i < then.values.size(); ++i) {
    const Type type = then.values[i].node().type;
    received.push_back(
        receive(graph, type, differences(type, otherwise.values[i].node().type, "branch")));
  }
  effects.apply(std::span(received).subspan(then.outputs.size()));
  Entries results = then.outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    if (then.outputs[i].alias.is(otherwise.outputs[i].alias)) continue;
    results[i].alias = Alias(received[i]);
    results[i].alias.may_share_with(then.outputs[i].alias);
    results[i].alias.may_share_with(otherwise.outputs[i].alias);
  }
  return results;
}

// Lowers a loop under what is assumed to change, and widens that until it covers what does.
class LoopLowering {
 public:
  LoopLowering(Scope& scope, const Entries& initial,
               const std::function<Value(const Entries&)>& condition,
               const std::function<Entries(const Entries&)>& body)
      : scope_(scope), graph_(scope.graph()), condition_(condition), body_(body) {
    for (const Scope::Entry& entry : initial) {
      const Value value = entry.alias.read();
      slots_.push_back({entry, value, std::vector<bool>(value.rank())});
    }
  }

  Entries lower() {
    Alias::finish_writes();
    const Graph::Checkpoint before = graph_.checkpoint();
    while (!attempt()) graph_.roll_back(before);
    effects_.apply(memory_at_test_);
    Entries results = carry(slots_at_test_);
    for (Value value : collected_) results.push_back({Alias(value)});
    return results;
  }

 private:
  struct Slot {
    Scope::Entry initial;
    Value start;
    std::vector<bool> varies;  // For each axis.
    bool changes = false;
    std::vector<Alias> sharers;  // The outer memory in which it lies in some round.
    std::set<size_t> twins;      // The earlier slots with which it shares memory in some round.
  };

  bool attempt() {
    const size_t outer_symbols = graph_.symbols().size();
    const Block block(scope_);
    const Entries carried = begin();
    const Value goes_on = truth(condition_(carried));
    slots_at_test_ = read_changing(carried);
    memory_at_test_.clear();
    effects_.read_into(memory_at_test_);
    emit(op::While{}, {goes_on});

    const Entries next = body_(carried);
    if (next.size() < slots_.size()) throw Error("a loop's body gives too few values");
    bool widened = block.extend(effects_);
    for (size_t i = 0; i < slots_.size(); ++i) widened = widen(i, next) || widened;
    if (!widened) end(next, outer_symbols);
    return !widened;
  }

  Entries begin() {
    std::vector<Value> memory;
    effects_.read_into(memory);
    std::vector<Value> handed;
    for (const Slot& slot : slots_) {
      if (slot.changes) handed.push_back(slot.start);
    }
    handed.insert(handed.end(), memory.begin(), memory.end());
    mark(graph_, op::Loop{}, handed);
    std::vector<Value> received;
    for (const Slot& slot : slots_) {
      if (slot.changes) received.push_back(receive(graph_, slot.start.node().type, slot.varies));
    }
    effects_.apply(receive_like(memory));
    return carry(received);
  }

  // The loop's tensors, given a value for each slot that changes.
  Entries carry(std::span<const Value> values) const {
    Entries entries;
    auto value = values.begin();
    for (const Slot& slot : slots_) {
      entries.push_back(slot.initial);
      if (!slot.changes) continue;
      Alias& alias = entries.back().alias = Alias(*value++);
      alias.may_share_with(slot.initial.alias);
      for (const Alias& sharer : slot.sharers) alias.may_share_with(sharer);
      for (size_t twin : slot.twins) alias.may_share_with(entries[twin].alias);
    }
    return entries;
  }

  std::vector<Value> read_changing(const Entries& entries) const {
    std::vector<Value> values;
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i].changes) values.push_back(entries[i].alias.read());
    }
    return values;
  }

  // Tells whether the slot's next value is more than was assumed.
  bool widen(size_t index, const Entries& next) {
    Slot& slot = slots_[index];
    const Alias& alias = next[index].alias;
    if (!slot.changes && alias.is(slot.initial.alias)) return false;
    bool widened = !std::exchange(slot.changes, true);
    const Type type = alias.read().node().type;
    const std::vector<bool> differs = differences(slot.start.node().type, type, "round");
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (differs[axis] && !slot.varies[axis]) widened = slot.varies[axis] = true;
    }
    for (const Alias& memory : alias.sharers()) {
      if (memory.is_outer() && !contains(slot.sharers, memory)) {
        slot.sharers.push_back(memory);
        widened = true;
      }
      for (size_t other = 0; other < index; ++other) {
        if (!contains(next[other].alias.sharers(), memory)) continue;
        widened = slot.twins.insert(other).second || widened;
      }
    }
    return widened;
  }

  void end(const Entries& next, size_t outer_symbols) {
    std::vector<Value> handed = read_changing(next);
    effects_.read_into(handed);
    const size_t carried = handed.size();
    for (size_t i = slots_.size(); i < next.size(); ++i) handed.push_back(next[i].alias.read());
    mark(graph_, op::End{}, handed);
    for (Value value : std::span(handed).subspan(carried)) {
      std::vector<bool> varies;
      for (const Size& size : value.shape()) {
        std::vector<int> used;
        size.collect_symbols(used);
        varies.push_back(varies.empty() ||
                         std::ranges::any_of(used, [&](size_t i) { return i >= outer_symbols; }));
      }
      collected_.push_back(receive(graph_, value.node().type, varies));
    }
  }

  Scope& scope_;
  Graph& graph_;
  const std::function<Value(const Entries&)>& condition_;
  const std::function<Entries(const Entries&)>& body_;
  std::vector<Slot> slots_;
  Effects effects_;
  // What stands before `while` stays in scope, so these are the values after the loop.
  std::vector<Value> slots_at_test_;
  std::vector<Value> memory_at_test_;
  std::vector<Value> collected_;
};

}  // namespace

Entries conditional(Scope& scope, Value condition, const std::function<Entries()>& then,
                    const std::function<Entries()>& otherwise) {
  Graph& graph = scope.graph();
  const Value holds = truth(condition);
  Alias::finish_writes();
  const Graph::Checkpoint before = graph.checkpoint();
  for (Effects effects;; graph.roll_back(before)) {
    emit(op::If{}, {holds});
    const std::optional<Branch> first = lower_branch(scope, then, op::Else{}, effects);
    if (!first) continue;
    const std::optional<Branch> second = lower_branch(scope, otherwise, op::End{}, effects);
    if (second) return join_branches(graph, *first, *second, effects);
  }
}

Entries loop(Scope& scope, const Entries& initial,
             const std::function<Value(const Entries&)>& condition,
             const std::function<Entries(const Entries&)>& body) {
  return LoopLowering(scope, initial, condition, body).lower();
}

}  // namespace fusee::detail::aten
