#pragma once

#include <array>
#include <atomic>
#include <chrono>

#include "core/fork_safe.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {

// Which workers help which caller. Each caller takes a core, and the cores that are left go to
// workers, dealt evenly among the callers that want them. A caller that asks for more threads than
// there are cores raises the total to that number.
//
// It is only advice: a caller finishes its own tiles if nobody comes, so a stale answer is safe.
class CoreShares {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr int nobody = -1;

  // Among several callers, one that leaves keeps its share for this long. A thread that calls in a
  // loop is back by then, and a worker woken for the gap would only be in its way.
  static constexpr std::chrono::microseconds grace{200};

  struct alignas(4) Helpers {
    int16_t first = 0;
    int16_t count = 0;
  };

  struct alignas(4) Post {
    int16_t caller = nobody;
    int16_t seat = 0;  // The caller has seat 0.

    bool operator==(const Post&) const = default;
  };

  explicit CoreShares(int cores) : cores_(cores) {}

  // Gives the caller a number, or `nobody` if there are so many that no worker is left anyway.
  // It takes no lock if the last caller with that number wanted as many threads.
  int enter(int threads);
  void leave(int caller);

  // Before a step: drops the callers that have left, if this one has fewer helpers than it wants,
  // or may owe some to another's request for more threads than there are cores.
  void review(int caller, int wanted_helpers) {
    if (helpers(caller).count < wanted_helpers || is_crowded_.load(std::memory_order_relaxed)) {
      review();
    }
  }

  Helpers helpers(int caller) const { return helpers_[caller].load(std::memory_order_acquire); }
  Post post(int worker) const { return posts_[worker].load(std::memory_order_relaxed); }
  bool is_in_call(int caller) const { return claims_[caller].load(std::memory_order_relaxed) > 0; }
  bool has_spare_core() const { return has_spare_core_.load(std::memory_order_relaxed); }

 private:
  void review();
  bool drop_departed();
  void deal();

  // The threads that each caller wants: negated once it has left, and zero once it is dropped.
  alignas(apart) std::array<std::atomic<int>, most_threads> claims_{};
  std::array<std::atomic<Clock::time_point>, most_threads> kept_until_{};

  alignas(apart) std::array<std::atomic<Helpers>, most_threads> helpers_{};
  std::array<std::atomic<Post>, most_threads> posts_{};
  std::atomic<bool> has_spare_core_ = true;
  std::atomic<bool> has_several_callers_ = false;
  std::atomic<bool> is_crowded_ = false;  // Several callers share more threads than cores.

  alignas(apart) std::atomic<Clock::time_point> next_review_{};
  ForkSafeMutex dealing_;
  int cores_;
};

}  // namespace fusee::detail
