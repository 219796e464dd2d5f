#include "runtime/planning/arena_layout.h"

#include <map>
#include <queue>
#include <set>

#include "core/checked.h"
#include "core/memory.h"

namespace fusee::detail {
namespace {

// Best fit, with neighbouring holes merged. Reusing the same few places keeps them in cache.
class Holes {
 public:
  int64_t take(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    const int64_t offset = absorb_hole_ending_at(end_);
    end_ = checked_add(offset, bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    int64_t end = offset + bytes;
    if (by_offset_.contains(end)) end += remove(end);
    offset = absorb_hole_ending_at(offset);
    insert(offset, end - offset);
  }

  int64_t end() const { return end_; }

 private:
  void insert(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  int64_t remove(int64_t offset) {
    const int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  // Where such a hole started, or `end` if there is none.
  int64_t absorb_hole_ending_at(int64_t end) {
    const auto after = by_offset_.lower_bound(end);
    if (after == by_offset_.begin()) return end;
    const auto [offset, bytes] = *std::prev(after);
    return offset + bytes == end ? end - remove(offset) : end;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

}  // namespace

ArenaLayout lay_out_arena(std::span<const Lifetime> buffers) {
  ArenaLayout layout{std::vector<int64_t>(buffers.size())};
  const auto extent = [&](size_t index) { return round_up(buffers[index].bytes, cache_line); };
  Holes holes;
  using Ending = std::pair<int, size_t>;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> in_use;
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].bytes == 0) continue;
    for (; !in_use.empty() && in_use.top().first < buffers[index].first; in_use.pop()) {
      holes.give_back(layout.offsets[in_use.top().second], extent(in_use.top().second));
    }
    layout.offsets[index] = holes.take(extent(index));
    in_use.emplace(buffers[index].last, index);
  }
  layout.bytes = holes.end();
  return layout;
}

}  // namespace fusee::detail
