#include "core/fork_safe.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <unordered_set>

namespace fusee::detail {
namespace {

std::atomic<uint64_t> depth = 0;

struct Registry {
  std::mutex own;
  std::unordered_set<std::mutex*> all;

  // Sections may nest in any order, so it takes all of them or none.
  void lock() {
    for (;; std::this_thread::yield()) {
      own.lock();
      const auto busy = std::ranges::find_if_not(all, &std::mutex::try_lock);
      if (busy == all.end()) return;
      std::ranges::for_each(all.begin(), busy, &std::mutex::unlock);
      own.unlock();
    }
  }

  void unlock() {
    std::ranges::for_each(all, &std::mutex::unlock);
    own.unlock();
  }
};

// Never destroyed, as other threads may be in calls while the process exits.
Registry& registry() {
  static Registry* const only = [] {
    auto* made = new Registry;  // First, or a second attempt would add the handlers again.
    pthread_atfork([] { registry().lock(); }, [] { registry().unlock(); },
                   [] {
                     ++depth;
                     registry().unlock();
                   });
    return made;
  }();
  return *only;
}

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock lock(registry().own);
  registry().all.insert(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(registry().own);
  registry().all.erase(this);
}

uint64_t fork_depth() { return depth.load(std::memory_order_relaxed); }

}  // namespace fusee::detail
