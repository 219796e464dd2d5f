#include "runtime/thread_pool.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <cstring>
#include <latch>
#include <thread>

#include "runtime/core_shares.h"

// Or ThreadSanitizer would end a forked child as soon as it starts a worker.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __tsan_default_options() { return "die_after_fork=0"; }

namespace fusee::detail {
namespace {

bool runs_each_tile_once(ParallelRegion& region, int64_t tiles) {
  std::vector<int> runs(tiles);
  region.for_each(tiles, 0, [&](int64_t tile, std::byte*) { ++runs[tile]; });
  return std::ranges::count(runs, 1) == tiles;
}

// Runs one tile on each of `threads` threads: no tile ends before all have begun.
template <class Body>
void on_each_thread(int threads, Body body) {
  std::this_thread::sleep_for(2 * CoreShares::grace);  // For earlier callers to lose their shares.
  std::atomic<int> arrived = 0;
  ParallelRegion(threads).for_each(threads, 0, [&](int64_t, std::byte*) {
    for (++arrived; arrived < threads;) std::this_thread::yield();
    body();
  });
}

// The threads that take part in a step which is long enough for any worker to wake.
int64_t threads_in_a_step(ParallelRegion& region) {
  std::vector<std::thread::id> threads(40);
  region.for_each(40, 0, [&](int64_t tile, std::byte*) {
    threads[tile] = std::this_thread::get_id();
    usleep(100);
  });
  std::ranges::sort(threads);
  return std::unique(threads.begin(), threads.end()) - threads.begin();
}

// Whether `check` holds in a forked child, which has a pool of its own.
template <class Check>
bool holds_in_a_child(Check check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

int allowed_processors() {
  cpu_set_t set;
  sched_getaffinity(0, sizeof set, &set);
  return CPU_COUNT(&set);
}

void pin_this_thread() {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(sched_getcpu(), &set);
  sched_setaffinity(0, sizeof set, &set);
}

TEST(ThreadPool, RunsEachTileOnceForConcurrentCallers) {
  const auto call = [] {
    for (int i = 0; i < 300; ++i) {
      ParallelRegion region(1 + i % 4);
      for (int tiles = 0; tiles < 40; tiles += 3) ASSERT_TRUE(runs_each_tile_once(region, tiles));
    }
  };
  const std::jthread others[] = {std::jthread(call), std::jthread(call)};
  call();
}

// With threads to spare, each caller has helpers, and they change hands as callers come and go.
TEST(ThreadPool, KeepsCallersTilesAndFailuresApartWhileWorkersMove) {
  const auto call = [](int self) {
    for (int i = 0; i < 40; ++i) {
      if (i % 10 == self) std::this_thread::sleep_for(2 * CoreShares::grace);
      ParallelRegion region(8);
      ASSERT_TRUE(runs_each_tile_once(region, 50 + self));
      try {
        region.for_each(30, 0, [&](int64_t tile, std::byte*) {
          std::this_thread::yield();
          if (tile >= 10 + self) throw std::out_of_range(std::to_string(tile));
        });
        FAIL();
      } catch (const std::out_of_range& error) {
        ASSERT_EQ(error.what(), std::to_string(10 + self));
      }
    }
  };
  const std::jthread others[] = {std::jthread(call, 1), std::jthread(call, 2)};
  call(0);
}

TEST(ThreadPool, RestsItsWorkersWhileEachCoreHasACallerAndNoLonger) {
  std::this_thread::sleep_for(2 * CoreShares::grace);  // For earlier callers to lose their shares.
  const int cores = std::max(default_threads(), 2);
  std::latch entered(cores - 1);
  std::latch released(1);
  std::vector<std::jthread> others;
  for (int i = 1; i < cores; ++i) {
    others.emplace_back([&] {
      ParallelRegion(cores).for_each(1, 0, [&](int64_t, std::byte*) {
        entered.count_down();
        released.wait();
      });
    });
  }
  entered.wait();
  ParallelRegion region(cores);
  EXPECT_EQ(threads_in_a_step(region), 1);
  released.count_down();
  others.clear();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (threads_in_a_step(region) == 1) ASSERT_LT(std::chrono::steady_clock::now(), deadline);
}

TEST(ThreadPool, ServesMoreCallersThanItCanNumber) {
  constexpr int callers = most_threads + 4;
  std::latch entered(callers);
  std::vector<std::jthread> threads;
  for (int i = 0; i < callers; ++i) {
    threads.emplace_back([&] {
      ParallelRegion region(2);
      EXPECT_TRUE(runs_each_tile_once(region, 5));
      entered.arrive_and_wait();
      EXPECT_TRUE(runs_each_tile_once(region, 5));
    });
  }
}

TEST(ThreadPool, UsesNoMoreThreadsThanAskedFor) {
  on_each_thread(4, [] {});
  std::vector<std::thread::id> threads(200);
  ParallelRegion(2).for_each(200, 0, [&](int64_t tile, std::byte*) {
    threads[tile] = std::this_thread::get_id();
    std::this_thread::yield();
  });
  std::ranges::sort(threads);
  EXPECT_LE(std::unique(threads.begin(), threads.end()) - threads.begin(), 2);
}

TEST(ThreadPool, RethrowsTheLowestTilesExceptionAndStillWorks) {
  ParallelRegion region(3);
  try {
    region.for_each(90, 0, [](int64_t tile, std::byte*) {
      if (tile >= 29) throw std::runtime_error(std::to_string(tile));
    });
    FAIL();
  } catch (const std::runtime_error& error) {
    EXPECT_STREQ(error.what(), "29");
  }
  EXPECT_TRUE(runs_each_tile_once(region, 90));
}

TEST(ThreadPool, NestedWorkLeavesTheOuterScratchAlone) {
  ParallelRegion region(2);
  region.for_each(8, 100, [&](int64_t tile, std::byte* outer) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(outer) % 64, 0U);
    std::memset(outer, static_cast<int>(tile), 100);
    region.for_each(3, 50000, [](int64_t, std::byte* inner) { std::memset(inner, 99, 50000); });
    EXPECT_EQ(std::count(outer, outer + 100, static_cast<std::byte>(tile)), 100);
  });
}

TEST(ThreadPool, WorkersBlockSignalsAndFollowTheCallersRounding) {
  std::atomic<int> blocking = 0;
  on_each_thread(3, [&] {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    blocking += sigismember(&mask, SIGINT);
  });
  EXPECT_EQ(blocking, 2);
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    on_each_thread(3, [&] {
      const volatile float tiny = 1e-20F;
      EXPECT_EQ(1 + tiny > 1, mode == FE_UPWARD);
    });
  }
}

TEST(ThreadPool, WakesWorkersThatHaveGoneToSleep) {
  std::atomic<int> runs = 0;
  for (int i = 0; i < 3; ++i) {
    on_each_thread(3, [&] { ++runs; });
    usleep(5000);
  }
  EXPECT_EQ(runs, 9);
}

TEST(ThreadPool, StartsNewWorkersAfterAFork) {
  on_each_thread(2, [] {});
  EXPECT_TRUE(holds_in_a_child([] {
    std::atomic<int> runs = 0;
    on_each_thread(2, [&] { ++runs; });
    return runs == 2;
  }));
}

TEST(ThreadPool, HoldsTheParentsDefaultToTheCoresOfAPinnedChild) {
  const int threads = default_threads();
  EXPECT_TRUE(holds_in_a_child([&] {
    pin_this_thread();
    ParallelRegion region(threads);
    return threads_in_a_step(region) == 1;
  }));
}

TEST(ThreadPool, DoesNotPinWorkersToTheThreadThatStartsThem) {
  EXPECT_TRUE(holds_in_a_child([] {
    const int all = allowed_processors();
    std::atomic<int> seen = 0;
    std::jthread([&] {
      pin_this_thread();
      on_each_thread(2, [&] { seen += allowed_processors(); });
    }).join();
    return seen == 1 + all;
  }));
}

}  // namespace
}  // namespace fusee::detail
