#pragma once

#include "runtime/planning/plan_builder.h"

namespace fusee::detail {

inline bool is_update(const Node& node) {
  return node.is<op::UpdateSlice>() || node.is<op::Scatter>();
}

// Lets an update write into the memory of what it updates, so that it costs what it changes.
// Whatever is still to be read there is first moved away, if that is the smaller copy.
class InPlaceUpdates {
 public:
  explicit InPlaceUpdates(PlanBuilder& builder) : builder_(builder) {}

  // Every read of the plan has to be noted before the first update is placed.
  void note_read(int entry, ValueId value);

  // Notes that a value has a buffer of its own, which may be written to.
  void note_owner(ValueId value, const View& view);

  // Plans an entry that is an update, unless it needs memory of its own.
  bool plan(int entry);

 private:
  struct Read {
    int entry;
    ValueId value;
  };

  View target_of(const Node& update, const View& old) const;
  bool is_harmless(const Read& read, int entry, const View& changed) const;
  bool make_way(std::vector<Read>& reads, int entry, const View& changed, int64_t most_bytes);
  void log_for_undo(const Node& update, const View& changed);

  PlanBuilder& builder_;
  std::unordered_map<ValueId, std::vector<Read>> by_owner_;
  std::unordered_map<int, std::vector<Read>> by_buffer_;  // Of those that may be written to.
};

}  // namespace fusee::detail
