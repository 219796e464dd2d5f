#pragma once

#include <list>
#include <map>
#include <mutex>

#include "core/fork_safe.h"
#include "runtime/planning/plan.h"

namespace fusee::detail {

// The plans for the sizes that were seen most recently.
class PlanCache {
 public:
  explicit PlanCache(const Schedule& schedule);

  // `writes` goes to `make_plan`, and must be the same each time.
  std::shared_ptr<const Plan> get(Bindings symbols, std::span<const int> writes = {});

 private:
  struct Entry {
    std::vector<int64_t> symbols;
    std::shared_ptr<const Plan> plan;
  };
  struct Before {
    bool operator()(Bindings a, Bindings b) const {
      return std::ranges::lexicographical_compare(a, b);
    }
  };

  const Schedule& schedule_;
  size_t capacity_;
  ForkSafeMutex mutex_;
  std::list<Entry> recent_;                                         // The latest first.
  std::map<Bindings, std::list<Entry>::iterator, Before> entries_;  // Keys point into `recent_`.
};

}  // namespace fusee::detail
