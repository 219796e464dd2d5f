#include "runtime/planning/in_place.h"

#include <set>

#include "runtime/planning/views.h"
#include "runtime/undo_log.h"

namespace fusee::detail {

void InPlaceUpdates::note_read(int entry, ValueId value) {
  by_owner_[builder_.schedule().owners[value]].push_back({entry, value});
}

void InPlaceUpdates::note_owner(ValueId value, const View& view) {
  by_buffer_[view.ref.buffer] = std::move(by_owner_[value]);
}

bool InPlaceUpdates::plan(int entry) {
  const ValueId value = builder_.schedule().entries[entry].group.result();
  const Node& node = builder_.graph()[value];
  const View old = builder_.read(node.inputs[0]);
  const auto found = by_buffer_.find(old.ref.buffer);
  if (found == by_buffer_.end() || old.numel() == 0 || repeats_elements(old)) return false;

  // A write through nested views is an update for each, and the outer ones find their work done.
  const View changed = target_of(node, old);
  const bool is_done = changed.numel() == 0 || (node.is<op::UpdateSlice>() &&
                                                coincide(builder_.read(node.inputs[1]), changed));
  if (!is_done) {
    if (!make_way(found->second, entry, changed, old.bytes())) return false;
    if (builder_.kind_of(old) == Plan::Place::Kind::input) log_for_undo(node, changed);
    builder_.plan_step(entry, old);
  }
  builder_.place(value, old);
  std::ranges::copy(by_owner_[value], std::back_inserter(found->second));
  return true;
}

// The elements of `old` that an update may change.
View InPlaceUpdates::target_of(const Node& update, const View& old) const {
  const auto* slice = update.as<op::UpdateSlice>();
  if (slice == nullptr) return old;
  const int64_t length = builder_.shape(update.inputs[1])[slice->axis];
  const int64_t start = length == 0 ? 0 : slice->start.evaluate(builder_.symbols());
  return sliced(old, slice->axis, start, length, slice->step);
}

// Whether the reader is this update, or a later one that replaces all that this one changes.
bool InPlaceUpdates::is_harmless(const Read& read, int entry, const View& changed) const {
  const auto& entries = builder_.schedule().entries;
  if (read.entry == std::ssize(entries)) return false;
  const Node& reader = builder_.graph()[entries[read.entry].group.result()];
  if (!is_update(reader) || reader.inputs[0] != read.value ||
      std::ranges::count(reader.inputs, read.value) > 1) {
    return false;
  }
  if (read.entry == entry) return true;
  if (!reader.is<op::UpdateSlice>()) return false;
  // A broadcast shows the same elements again outside the part that is replaced.
  const View old = builder_.read(read.value);
  if (repeats_elements(old)) return false;
  const View replaced = target_of(reader, old);
  return replaced.numel() > 0 && contains(replaced, changed);
}

// Moves the values that a write would spoil out of the buffer, if they take less than `most_bytes`.
bool InPlaceUpdates::make_way(std::vector<Read>& reads, int entry, const View& changed,
                              int64_t most_bytes) {
  std::set<ValueId> moving;
  for (size_t i = 0; i < reads.size();) {
    const Read read = reads[i];
    if (read.entry < entry || builder_.read(read.value).ref.buffer != changed.ref.buffer) {
      reads[i] = reads.back();
      reads.pop_back();
      continue;
    }
    if (!is_harmless(read, entry, changed) && moving.insert(read.value).second) {
      most_bytes -= builder_.read(read.value).bytes();
      if (most_bytes <= 0) return false;
    }
    ++i;
  }
  for (ValueId value : moving) {
    const View view = builder_.read(value);
    const View moved = builder_.temporary(view.dtype, view.shape);
    builder_.copy(view, moved);
    builder_.place(value, moved);
  }
  return true;
}

void InPlaceUpdates::log_for_undo(const Node& update, const View& changed) {
  const auto* scatter = update.as<op::Scatter>();
  const View operand = builder_.read(update.inputs[1]);
  builder_.emit({.kernel = "undo log",
                 .bytes = 2.0 * static_cast<double>(operand.numel() * element_size(changed.dtype)),
                 .run = [=](const Frame& frame, int64_t, std::byte*) {
                   if (frame.undo == nullptr) return;
                   const Tensor part = as_tensor(frame, changed);
                   if (scatter == nullptr) return frame.undo->save(part);
                   frame.undo->save(part, scatter->axis, as_tensor(frame, operand));
                 }});
}

}  // namespace fusee::detail
