#include "runtime/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <cstring>
#include <thread>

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
  std::atomic<int> arrived = 0;
  ParallelRegion(threads).for_each(threads, 0, [&](int64_t, std::byte*) {
    for (++arrived; arrived < threads;) std::this_thread::yield();
    body();
  });
}

TEST(ThreadPool, RunsEachTileOnceForConcurrentCallers) {
  const auto call = [] {
    for (int i = 0; i < 300; ++i) {
      ParallelRegion region(1 + i % 4);
      for (int tiles = 0; tiles < 40; tiles += 3) ASSERT_TRUE(runs_each_tile_once(region, tiles));
    }
  };
  const std::jthread other(call);
  call();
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
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    on_each_thread(2, [] {});
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace fusee::detail
