#include "runtime/core_shares.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

namespace fusee::detail {

int CoreShares::enter(int threads) {
  // The lowest free number, so that threads which call in turn count as one caller.
  for (int caller = 0; caller < most_threads; ++caller) {
    int before = claims_[caller].load(std::memory_order_relaxed);
    while (before <= 0) {
      if (!claims_[caller].compare_exchange_weak(before, threads)) continue;
      if (before != -threads) {
        const std::scoped_lock lock(dealing_);
        drop_departed();
        deal();
      }
      return caller;
    }
  }
  return nobody;
}

void CoreShares::leave(int caller) {
  if (has_several_callers_.load(std::memory_order_relaxed)) {
    kept_until_[caller].store(Clock::now() + grace, std::memory_order_relaxed);
  }
  std::atomic<int>& claim = claims_[caller];
  claim.store(-claim.load(std::memory_order_relaxed), std::memory_order_release);
}

void CoreShares::review() {
  const Clock::time_point now = Clock::now();
  if (now < next_review_.load(std::memory_order_relaxed)) return;
  const std::unique_lock lock(dealing_, std::try_to_lock);
  if (!lock) return;
  next_review_.store(now + grace / 2, std::memory_order_relaxed);
  if (drop_departed()) deal();
}

bool CoreShares::drop_departed() {
  const Clock::time_point now = Clock::now();
  bool dropped = false;
  for (int caller = 0; caller < most_threads; ++caller) {
    int claim = claims_[caller].load();
    if (claim >= 0 || now < kept_until_[caller].load(std::memory_order_relaxed)) continue;
    dropped |= claims_[caller].compare_exchange_strong(claim, 0);
  }
  return dropped;
}

void CoreShares::deal() {
  std::array<int, most_threads> wanted{};
  int callers = 0;
  int end = 0;
  for (int caller = 0; caller < most_threads; ++caller) {
    wanted[caller] = std::abs(claims_[caller].load());
    if (wanted[caller] > 0) ++callers, end = caller + 1;
  }

  const int most_wanted = std::ranges::max(wanted);
  int spare = std::max(cores_, most_wanted) - callers;
  std::array<int16_t, most_threads> counts{};
  for (int seat = 1; seat < most_wanted && spare > 0; ++seat) {
    for (int caller = 0; caller < end && spare > 0; ++caller) {
      if (seat < wanted[caller]) ++counts[caller], --spare;
    }
  }
  has_spare_core_.store(spare > 0, std::memory_order_relaxed);
  has_several_callers_.store(callers > 1, std::memory_order_relaxed);
  is_crowded_.store(callers > 1 && most_wanted > cores_, std::memory_order_relaxed);

  int worker = 0;
  for (int caller = 0; caller < most_threads; ++caller) {
    const Helpers helpers{static_cast<int16_t>(worker), counts[caller]};
    for (int seat = 1; seat <= helpers.count; ++seat) {
      posts_[worker++].store({static_cast<int16_t>(caller), static_cast<int16_t>(seat)},
                             std::memory_order_relaxed);
    }
    helpers_[caller].store(helpers, std::memory_order_release);
  }
  for (; worker < most_threads; ++worker) posts_[worker].store({}, std::memory_order_relaxed);
}

}  // namespace fusee::detail
