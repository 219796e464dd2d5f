#include "aten/alias.h"

#include <algorithm>
#include <utility>

#include "fusee/error.h"

namespace fusee::detail::aten {
namespace {

thread_local Journal* innermost = nullptr;

// Advances when a journal starts or ends, which is when values may go out of scope.
thread_local int64_t now = 0;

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

Alias::Alias(Value value)
    : memory_(std::make_shared<Memory>(Memory{.value = value, .made_at = now})) {}

bool Alias::is_outer() const {
  return innermost != nullptr && memory_->made_at < innermost->started_at_;
}

std::vector<Alias> Alias::sharers() const {
  std::vector<Alias> bases = {Alias(memory_)};
  for (const std::weak_ptr<Memory>& sharer : memory_->sharers) {
    if (!sharer.expired()) bases.push_back(Alias(sharer.lock()));
  }
  return bases;
}

void Alias::may_share_with(const Alias& other) const {
  for (const Alias& base : other.sharers()) {
    if (std::ranges::count(sharers(), base.memory_, &Alias::memory_) > 0) continue;
    memory_->sharers.emplace_back(base.memory_);
    base.memory_->sharers.emplace_back(memory_);
  }
}

void Alias::make_unknown() const {
  Journal::note(memory_);
  memory_->unknown = true;
  ++memory_->writes;
}

Alias Alias::view(Value result) const {
  const ValueId source = read().id;
  Alias alias = *this;
  alias.latest_ = result;
  for (Value step = result; step.id != source; step = step.operand(0)) {
    if (step.node().inputs.empty()) throw Error("a view does not follow from its base");
    alias.chain_.insert(alias.chain_.begin() + std::ssize(chain_), step.id);
  }
  return alias;
}

std::vector<Value> Alias::replay() const {
  if (memory_->unknown) {
    throw UnsupportedError(
        "a write to a tensor that, after a branch or a loop, may or may not share memory with "
        "another that is still in use; clone one of them");
  }
  Graph& graph = *memory_->value.graph;
  std::vector<Value> values = {memory_->value};
  for (ValueId step : chain_) {
    std::vector<ValueId> operands = graph[step].inputs;
    operands[0] = values.back().id;
    values.push_back({&graph, graph.add(graph[step].op, std::move(operands))});
  }
  return values;
}

Value Alias::read() const {
  if (latest_writes_ != memory_->writes || latest_at_ != now) {
    latest_ = replay().back();
    latest_writes_ = memory_->writes;
    latest_at_ = now;
  }
  return latest_;
}

void Alias::write(Value value) const {
  const std::vector<Value> before = replay();
  Value updated = value;
  for (size_t step = chain_.size(); step-- > 0;) {
    updated = undo({value.graph, chain_[step]}, before[step], updated);
  }
  for (const std::weak_ptr<Memory>& sharer : memory_->sharers) {
    if (!sharer.expired()) Alias(sharer.lock()).make_unknown();
  }
  Journal::note(memory_);
  memory_->value = updated;
  ++memory_->writes;
  // Through a view that picks an element twice, what is read back is not what was written.
  const auto picks = [&](ValueId step) { return (*value.graph)[step].is<op::Take>(); };
  if (std::ranges::none_of(chain_, picks)) {
    latest_ = value;
    latest_writes_ = memory_->writes;
    latest_at_ = now;
  }
}

Journal::Journal() : outer_(std::exchange(innermost, this)), started_at_(++now) {}

Journal::~Journal() {
  for (const auto& [memory, was] : before_) {
    memory->value = was.value;
    memory->writes = was.writes;
    memory->unknown = was.unknown;
  }
  innermost = outer_;
  ++now;
}

std::vector<Alias> Journal::written() const {
  std::vector<Alias> bases;
  for (const auto& [memory, was] : before_) bases.push_back(Alias(memory));
  return bases;
}

void Journal::note(const std::shared_ptr<Alias::Memory>& memory) {
  if (innermost == nullptr || memory->made_at >= innermost->started_at_) return;
  const auto is_it = [&](const auto& entry) { return entry.first == memory; };
  if (std::ranges::none_of(innermost->before_, is_it)) {
    innermost->before_.emplace_back(memory, *memory);
  }
}

}  // namespace fusee::detail::aten
