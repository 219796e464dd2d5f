#include "runtime/planning/plan_cache.h"

namespace fusee::detail {
namespace {

// A planned step takes about a kilobyte, so a full cache holds some tens of megabytes.
constexpr size_t most_steps = 32768;

}  // namespace

PlanCache::PlanCache(const Schedule& schedule)
    : schedule_(schedule),
      capacity_(std::clamp<size_t>(most_steps / (schedule.entries.size() + 1), 4, 1024)) {}

std::shared_ptr<const Plan> PlanCache::get(Bindings symbols, std::span<const int> writes) {
  std::unique_lock lock(mutex_);
  if (const auto found = entries_.find(symbols); found != entries_.end()) {
    recent_.splice(recent_.begin(), recent_, found->second);
    return found->second->plan;
  }
  lock.unlock();  // Calls with known sizes need not wait for this one.
  auto plan = std::make_shared<const Plan>(make_plan(schedule_, symbols, writes));
  std::list<Entry> added = {{{symbols.begin(), symbols.end()}, plan}};
  lock.lock();
  if (entries_.emplace(added.front().symbols, added.begin()).second) {
    recent_.splice(recent_.begin(), added);
  }
  if (recent_.size() > capacity_) {
    entries_.erase(recent_.back().symbols);
    recent_.pop_back();
  }
  return plan;
}

}  // namespace fusee::detail
