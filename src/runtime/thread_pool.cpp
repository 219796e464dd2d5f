#include "runtime/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "core/checked.h"
#include "core/memory.h"
#include "core/text.h"
#include "runtime/processor.h"
#include "runtime/tile_range.h"

namespace fusee::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Work = ParallelRegion::Work;

// Waking a thread takes tens of microseconds, so a worker spins through the gap between two calls
// in a loop, and for longer through the serial steps of a call.
constexpr auto spin_between_regions = 200us;
constexpr auto spin_within_region = 2ms;

// A spinning thread may be keeping the one that it waits for off the core.
constexpr auto yield_interval = 50us;

// A worker that loses its core in the middle of a tile stops the whole call for a time slice. So it
// offers the core between steps, before a slice ends, and the others do its share meanwhile.
constexpr auto longest_turn = 400us;

// Processors fetch cache lines in pairs.
constexpr size_t apart = 2 * cache_line;

// Spins until `ready()`, and returns true, or until `give_up(time waited)`.
template <class Ready, class GiveUp>
bool spin_until(Ready ready, GiveUp give_up) {
  const auto briefly = [&] {
    for (int i = 0; i < 128; ++i) {
      if (ready()) return true;
      relax();
    }
    return false;
  };
  if (briefly()) return true;
  const auto start = Clock::now();
  auto yielded = start;
  while (!briefly()) {
    const auto now = Clock::now();
    if (give_up(now - start)) return false;
    if (now - yielded > yield_interval) {
      std::this_thread::yield();
      yielded = now;
    }
  }
  return true;
}

thread_local bool inside_tile = false;

// The calling thread's scratch. A key frees it and not a destructor, which on the main thread
// would run before those of static objects that may still call a model.
std::byte* thread_scratch(int64_t bytes) {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    if (pthread_key_create(&created, std::free) != 0) throw Error("Out of thread-local storage.");
    return created;
  }();
  thread_local int64_t capacity = 0;
  void* held = pthread_getspecific(key);
  if (held != nullptr && bytes <= capacity) return static_cast<std::byte*>(held);
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), 4096);
  void* grown = std::aligned_alloc(cache_line, size);
  if (grown == nullptr || pthread_setspecific(key, grown) != 0) {
    std::free(grown);
    throw Error(cat("Out of memory: could not allocate ", format_bytes(size), " of scratch."));
  }
  std::free(held);
  capacity = size;
  return static_cast<std::byte*>(grown);
}

void run_tiles(const Work& work, std::byte* scratch) {
  for (int64_t tile = 0; tile < work.tiles; ++tile) work.call(work.context, tile, scratch);
}

struct InsideTile {
  InsideTile() { inside_tile = true; }
  ~InsideTile() { inside_tile = false; }
};

}  // namespace

// The process's worker threads. The caller that holds them is thread 0.
//
// They are never destroyed: joining threads at exit would hang in a forked child, and race with
// calls that other threads are still making.
class Workers {
 public:
  // Null while another caller holds them.
  static Workers* acquire(int threads) {
    Workers& workers = instance();
    int none = 0;
    if (workers.wanted_.load(std::memory_order_relaxed) != 0 ||
        !workers.wanted_.compare_exchange_strong(none, threads, std::memory_order_acquire)) {
      return nullptr;
    }
    if (workers.started_ < threads) workers.grow(threads);
    return &workers;
  }

  void release() { wanted_.store(0, std::memory_order_release); }

  void run(const Work& work, int threads) {
    for (int64_t first = 0; first < work.tiles;) {
      const int64_t tiles = std::min(work.tiles - first, TileRange::most_tiles);
      step_ = {work, first, float_mode()};
      run_step(tiles, static_cast<int>(std::min<int64_t>({threads, started_, tiles})));
      if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
      first += tiles;
    }
  }

 private:
  struct alignas(apart) Thread {
    TileRange share;
    std::atomic<uint32_t> step_number = 0;  // Changes when there is a new share.
    std::atomic<int> asleep = 0;
    Workers* workers = nullptr;
  };

  // Written by the caller, and read only by a thread that holds an unfinished tile.
  struct Step {
    Work work;
    int64_t first_tile;
    uint32_t float_mode;
  };

  static Workers& instance() {
    static std::atomic<Workers*> current = nullptr;
    Workers* workers = current.load(std::memory_order_acquire);
    if (workers != nullptr) return *workers;
    // A forked child has none of its parent's threads, so it starts again.
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { current.store(nullptr); });
    auto fresh = std::make_unique<Workers>();
    return current.compare_exchange_strong(workers, fresh.get()) ? *fresh.release() : *workers;
  }

  // If the system refuses a thread, steps are shared among those that there are.
  void grow(int threads) {
    // A new thread inherits the mask. Signals belong to the application, but for a fault's own.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (; started_ < threads; ++started_) {
      threads_[started_].workers = this;
      pthread_t handle{};
      if (pthread_create(&handle, nullptr, serve, &threads_[started_]) != 0) break;
#ifdef __linux__
      pthread_setname_np(handle, "fusee");
#endif
      pthread_detach(handle);
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  [[noreturn]] static void* serve(void* argument) {
    auto* self = static_cast<Thread*>(argument);
    Workers& workers = *self->workers;
    const auto index = static_cast<int>(self - workers.threads_.data());
    inside_tile = true;
    auto turn_began = Clock::now();
    for (uint32_t seen = 0;;) {
      workers.await_step(index, seen);
      seen = self->step_number.load(std::memory_order_acquire);
      workers.take_part(index, self->share.threads());
      if (Clock::now() - turn_began > longest_turn) {
        std::this_thread::yield();
        turn_began = Clock::now();
      }
    }
  }

  void await_step(int index, uint32_t seen) {
    Thread& self = threads_[index];
    const auto ready = [&] { return self.step_number.load(std::memory_order_relaxed) != seen; };
    Clock::duration last_wanted{};
    const auto give_up = [&](Clock::duration waited) {
      if (index < wanted_.load(std::memory_order_relaxed)) last_wanted = waited;
      return waited > spin_within_region || waited - last_wanted > spin_between_regions;
    };
    if (spin_until(ready, give_up)) return;
    self.asleep.store(1);
    sleepers_.fetch_add(1);
    if (!ready()) self.asleep.wait(1);
    self.asleep.store(0);
    sleepers_.fetch_sub(1);
  }

  void run_step(int64_t tiles, int threads) {
    unfinished_.store(tiles, std::memory_order_relaxed);
    if (++step_number_ == 0) ++step_number_;  // Zero is what a new thread has seen.
    for (int i = 0; i < threads; ++i) {
      threads_[i].share.offer(ceil_div(tiles * i, threads), ceil_div(tiles * (i + 1), threads),
                              threads);
      threads_[i].step_number.store(step_number_, std::memory_order_release);
    }
    // A write, so that a worker on its way to sleep either is counted here or sees its share.
    if (sleepers_.fetch_add(0) > 0) {
      for (int i = 1; i < threads; ++i) {
        std::atomic<int>& asleep = threads_[i].asleep;
        if (asleep.load() != 0 && asleep.exchange(0) != 0) asleep.notify_one();
      }
    }
    take_part(0, threads);
    spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; },
               [](Clock::duration) { return false; });
  }

  void take_part(int index, int threads) {
    for (int i = 0; i < threads; ++i) {
      const int victim = index + i < threads ? index + i : index + i - threads;
      drain(threads_[victim].share, index, i == 0);
    }
  }

  void drain(TileRange& share, int index, bool owner) {
    std::optional<int64_t> claimed = share.claim(index, owner);
    if (!claimed) return;
    // The step cannot end before these tiles are counted, so all further claims belong to it.
    const Step step = step_;
    if (index != 0 && float_mode() != step.float_mode) set_float_mode(step.float_mode);
    std::byte* scratch = nullptr;
    int64_t count = 0;
    for (; claimed; claimed = share.claim(index, owner), ++count) {
      const int64_t tile = step.first_tile + *claimed;
      try {
        if (scratch == nullptr) scratch = thread_scratch(step.work.scratch_bytes);
        step.work.call(step.work.context, tile, scratch);
      } catch (...) {
        record_failure(tile);
      }
    }
    unfinished_.fetch_sub(count, std::memory_order_release);
  }

  void record_failure(int64_t tile) {
    const std::scoped_lock lock(failure_mutex_);
    if (failure_ && failed_tile_ < tile) return;
    failure_ = std::current_exception();
    failed_tile_ = tile;
  }

  std::array<Thread, most_threads> threads_;

  // These share a line, which a worker then fetches once for both.
  alignas(apart) Step step_{};
  std::atomic<int64_t> unfinished_ = 0;

  alignas(apart) std::atomic<int> wanted_ = 0;  // The holder's threads, or zero if there is none.

  alignas(apart) std::atomic<int> sleepers_ = 0;
  int started_ = 1;
  uint32_t step_number_ = 0;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  int64_t failed_tile_ = 0;
};

static_assert(most_threads <= 256, "A tile range counts threads in eight bits.");

ParallelRegion::~ParallelRegion() {
  if (workers_ != nullptr) workers_->release();
}

void ParallelRegion::run(const Work& work) {
  if (work.tiles <= 0) return;
  if (inside_tile) {
    // The enclosing tile is using the thread's scratch.
    const std::shared_ptr<void> scratch = allocate(work.scratch_bytes);
    return run_tiles(work, static_cast<std::byte*>(scratch.get()));
  }
  const InsideTile inside;
  if (work.tiles > 1 && threads_ > 1) {
    if (workers_ == nullptr) workers_ = Workers::acquire(std::min(threads_, most_threads));
    if (workers_ != nullptr) return workers_->run(work, threads_);
  }
  run_tiles(work, thread_scratch(work.scratch_bytes));
}

}  // namespace fusee::detail
