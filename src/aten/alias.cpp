#include "aten/alias.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "fusee/error.h"

namespace fusee::detail::aten {
namespace {

thread_local Journal* innermost = nullptr;

thread_local int64_t now = 0;  // See `Journal::clock`.

// The memory whose latest write may not have reached it yet.
thread_local std::vector<std::weak_ptr<void>> unfinished;

// Through up to this many views, a write goes all the way back at once.
constexpr int short_chain = 16;

// `base` with the elements that `take` picked replaced.
Value put_back(const op::Take& take, Value base, Value indices, Value picked) {
  if (take.wrap) {
    const Value size = size_value(*base.graph, base.size(take.axis));
    indices = select(indices < 0, indices + size, indices);
  }
  Shape shape = base.shape();
  shape[take.axis] = indices.numel();
  Shape along(shape.size(), 1);
  along[take.axis] = indices.numel();
  return emit(op::Scatter{take.axis},
              {base, broadcast(reshape(indices, along), shape), reshape(picked, shape)});
}

// The value that `base` has once its view `view` holds `updated`.
Value undo(Value view, Value base, Value updated) {
  const Node node = view.node();  // NOLINT(*-unnecessary-copy-*): adding a node moves the others.
  if (node.is<op::Reshape>()) return reshape(updated, base.shape());
  // PyTorch's conjugate and negative bits.
  if (node.is(Fn::conj) || node.is(Fn::neg)) return emit(node.op, {updated});
  if (node.is<op::Bitcast>()) return emit(op::Bitcast{base.dtype()}, {updated});
  if (const auto* transposed = node.as<op::Transpose>()) {
    return transpose(updated, inverse(transposed->order));
  }
  if (const auto* sliced = node.as<op::Slice>()) {
    return emit(op::UpdateSlice{sliced->axis, sliced->start, sliced->step}, {base, updated});
  }
  if (const auto* take = node.as<op::Take>())
    return put_back(*take, base, view.operand(1), updated);
  if (node.is<op::Broadcast>() && base.numel() == view.numel())
    return reshape(updated, base.shape());
  throw UnsupportedError(cat("a write through a ", op_name(node.op), " view"));
}

}  // namespace

struct Alias::Memory {
  struct View {
    int parent = -1;
    ValueId node = -1;  // The one that first computed it.
    int depth = 0;
    bool plain = true;   // Whether the chain holds only reshapes, transposes and slices.
    bool picks = false;  // Whether it may pick an element twice.

    // Its value, for as long as neither of the two counts moves.
    Value latest;
    int latest_writes = -1;
    int64_t latest_at = -1;
  };

  struct Stop {
    int view;
    Value value;
  };

  explicit Memory(Value value) : views(1), path{{0, value}}, made_at(now) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  // The sources may form a chain that is too long for recursion.
  ~Memory() {
    while (!sources.empty()) {
      const std::shared_ptr<Memory> source = std::move(sources.back());
      sources.pop_back();
      if (source.use_count() > 1) continue;
      std::ranges::move(source->sources, std::back_inserter(sources));
      source->sources.clear();
    }
  }

  Graph& graph() const { return *path[0].value.graph; }

  void require_known() const {
    if (!unknown) return;
    throw UnsupportedError(
        "a write to a tensor that, after a branch or a loop, may or may not share memory with "
        "another that is still in use; clone one of them");
  }

  bool is_on_path(int view) const {
    return views[view].depth < std::ssize(path) && path[views[view].depth].view == view;
  }

  bool is_fresh(int view) const {
    return views[view].latest_writes == writes && views[view].latest_at == now;
  }

  void remember(int view, Value value) {
    views[view].latest = value;
    views[view].latest_writes = writes;
    views[view].latest_at = now;
  }

  // The value of a view on the path, once the writes beyond it have come back to it.
  Value retreat_to(int view) {
    while (path.back().view != view) {
      const Stop last = path.back();
      path.pop_back();
      path.back().value = undo({&graph(), views[last.view].node}, path.back().value, last.value);
    }
    return path.back().value;
  }

  Value read(int view) {
    std::vector<int> stale;
    for (; !is_fresh(view) && !is_on_path(view); view = views[view].parent) stale.push_back(view);
    if (!is_fresh(view)) remember(view, retreat_to(view));
    Value value = views[view].latest;
    for (; !stale.empty(); stale.pop_back()) {
      const Node& node = graph()[views[stale.back()].node];
      std::vector<ValueId> operands = node.inputs;
      operands[0] = value.id;
      value.id = graph().add(node.op, std::move(operands));
      remember(stale.back(), value);
    }
    return value;
  }

  // Makes a view the end of the path, with this value.
  void advance_to(int view, Value value) {
    std::vector<int> ahead;
    for (; !is_on_path(view); view = views[view].parent) ahead.push_back(view);
    retreat_to(view);
    for (; !ahead.empty(); ahead.pop_back()) {
      path.push_back({ahead.back(), ahead.size() > 1 ? read(ahead.back()) : value});
    }
    path.back().value = value;
  }

  // What all of the memory holds after a write. Changes nothing if a view cannot be undone.
  Value whole_after(int view, Value value) {
    retreat_to(0);
    for (; view != 0; view = views[view].parent) {
      value = undo({&graph(), views[view].node}, read(views[view].parent), value);
    }
    return value;
  }

  std::vector<View> views;

  // The views from all of the memory to the one that was last written through. The value at each
  // stop lacks only the writes that those after it hold.
  std::vector<Stop> path;

  int writes = 0;
  bool unknown = false;
  int64_t made_at;
  int64_t noted_by = -1;                         // The start of the journal that holds its past.
  std::vector<std::shared_ptr<Memory>> sources;  // Those that it may be.
  std::vector<std::weak_ptr<Memory>> heirs;      // Those that may be it.
};

Alias::Alias(Value value) : memory_(std::make_shared<Memory>(value)) {}

bool Alias::is(const Alias& other) const {
  return memory_ == other.memory_ && memory_->views[view_].node == memory_->views[other.view_].node;
}

bool Alias::is_outer() const {
  return innermost != nullptr && memory_->made_at < innermost->started_at_;
}

bool Alias::existed_at(int64_t time) const { return memory_->made_at <= time; }

bool Alias::is_unknown() const { return memory_->unknown; }

bool Alias::written() const { return memory_->writes > 0; }

// Two tensors may share memory if there is a third that each of them may be.
std::vector<Alias> Alias::sharers() const {
  std::vector<Alias> bases = {Alias(memory_)};
  std::unordered_set<const Memory*> seen = {memory_.get()};
  const auto add = [&](const std::shared_ptr<Memory>& memory) {
    if (memory && seen.insert(memory.get()).second) bases.push_back(Alias(memory));
  };
  for (size_t next = 0; next < seen.size(); ++next) {
    std::ranges::for_each(bases[next].memory_->sources, add);
  }
  for (size_t next = 0; next < seen.size(); ++next) {
    for (const std::weak_ptr<Memory>& heir : bases[next].memory_->heirs) add(heir.lock());
  }
  return bases;
}

void Alias::may_share_with(const Alias& other) const {
  memory_->sources.push_back(other.memory_);
  other.memory_->heirs.emplace_back(memory_);
}

void Alias::make_unknown() const {
  Journal::note(memory_);
  memory_->unknown = true;
  ++memory_->writes;
}

Alias Alias::view(Value result) const {
  const ValueId source = read().id;
  std::vector<Value> steps;
  for (Value step = result; step.id != source; step = step.operand(0)) {
    if (step.node().inputs.empty()) throw Error("a view does not follow from its base");
    steps.push_back(step);
  }
  Alias alias = *this;
  std::vector<Memory::View>& views = memory_->views;
  for (; !steps.empty(); steps.pop_back()) {
    const Node& node = steps.back().node();
    const Memory::View parent = views[alias.view_];
    views.push_back({.parent = alias.view_,
                     .node = steps.back().id,
                     .depth = parent.depth + 1,
                     .plain = parent.plain && node.is_view() && !node.is<op::Broadcast>(),
                     .picks = parent.picks || node.is<op::Take>()});
    alias.view_ = static_cast<int>(views.size()) - 1;
    memory_->remember(alias.view_, steps.back());
  }
  return alias;
}

Value Alias::read() const {
  memory_->require_known();
  return memory_->read(view_);
}

void Alias::write(Value value) const {
  Memory& memory = *memory_;
  memory.require_known();
  const Memory::View view = memory.views[view_];
  if (view.plain && view.depth > short_chain) {
    Journal::note(memory_);
    if (memory.path.size() == 1) unfinished.emplace_back(memory_);
    memory.advance_to(view_, value);
  } else {
    const Value whole = memory.whole_after(view_, value);
    Journal::note(memory_);
    memory.path[0].value = whole;
  }
  if (!memory.sources.empty() || !memory.heirs.empty()) {
    for (const Alias& sharer : sharers()) {
      if (sharer.memory_ != memory_) sharer.make_unknown();
    }
  }
  ++memory.writes;
  // Through a view that picks an element twice, what is read back is not what was written.
  if (!view.picks) memory.remember(view_, value);
}

void Alias::finish_writes() {
  for (const std::weak_ptr<void>& each : std::exchange(unfinished, {})) {
    if (const auto memory = std::static_pointer_cast<Memory>(each.lock())) memory->retreat_to(0);
  }
}

struct Journal::Entry {
  std::shared_ptr<Alias::Memory> memory;
  Value value;
  int writes;
  bool unknown;
  int64_t noted_by;
};

Journal::Journal() : outer_(std::exchange(innermost, this)), started_at_(++now) {}

Journal::~Journal() {
  for (const auto& [memory, value, writes, unknown, noted_by] : before_) {
    memory->path.erase(memory->path.begin() + 1, memory->path.end());
    memory->path[0].value = value;
    memory->writes = writes;
    memory->unknown = unknown;
    memory->noted_by = noted_by;
  }
  unfinished.clear();  // The writes of this block, which end with it.
  innermost = outer_;
  ++now;
}

int64_t Journal::clock() { return now; }

std::vector<Alias> Journal::written() const {
  std::vector<Alias> bases;
  for (const Entry& entry : before_) bases.push_back(Alias(entry.memory));
  return bases;
}

void Journal::note(const std::shared_ptr<Alias::Memory>& memory) {
  if (innermost == nullptr) return;
  const int64_t start = innermost->started_at_;
  if (memory->made_at >= start || memory->noted_by == start) return;
  innermost->before_.push_back({memory, memory->path[0].value, memory->writes, memory->unknown,
                                std::exchange(memory->noted_by, start)});
}

}  // namespace fusee::detail::aten
