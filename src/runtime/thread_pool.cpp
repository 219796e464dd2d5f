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
#include "core/out_of_memory.h"
#include "core/text.h"
#include "runtime/core_shares.h"
#include "runtime/default_threads.h"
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

constexpr auto retry_refused_thread = 100ms;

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

// A thread's first exception allocates its record of them, and aborts if there is no memory then.
void prepare_to_throw() { [[maybe_unused]] const volatile int count = std::uncaught_exceptions(); }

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
  prepare_to_throw();
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), 4096);
  void* grown = std::aligned_alloc(cache_line, size);
  if (grown == nullptr || pthread_setspecific(key, grown) != 0) {
    std::free(grown);
    throw OutOfMemory(
        cat("Out of memory: could not allocate ", format_bytes(size), " of scratch."));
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

// One caller's steps. Any thread may take tiles from them at any time.
class Team {
 public:
  struct alignas(apart) Seat {
    TileRange share;
    std::atomic<uint32_t> step_number = 0;  // Changes when there is a new share.
  };

  const Seat& seat(int index) const { return seats_[index]; }

  void offer(const Work& work, int64_t first_tile, int64_t tiles, int threads) {
    step_ = {work, first_tile, float_mode()};
    unfinished_.store(tiles, std::memory_order_relaxed);
    ++step_number_;
    for (int i = 0; i < threads; ++i) {
      seats_[i].share.offer(ceil_div(tiles * i, threads), ceil_div(tiles * (i + 1), threads),
                            threads);
      seats_[i].step_number.store(step_number_, std::memory_order_release);
    }
  }

  // Runs tiles until none is left, or until `stays()` is false.
  template <class Stays>
  void take_part(int index, Stays stays) {
    const int threads = seats_[index].share.threads();
    for (int i = 0; i < threads && stays(); ++i) {
      const int victim = index + i < threads ? index + i : index + i - threads;
      drain(seats_[victim].share, index, i == 0, stays);
    }
  }

  void finish() {
    take_part(0, [] { return true; });
    spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; },
               [](Clock::duration) { return false; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  // Written by the caller, and read only by a thread that holds an unfinished tile.
  struct Step {
    Work work;
    int64_t first_tile;
    uint32_t float_mode;
  };

  template <class Stays>
  void drain(TileRange& share, int index, bool owner, Stays stays) {
    std::optional<int64_t> claimed = share.claim(index, owner);
    if (!claimed) return;
    // The step cannot end before these tiles are counted, so all further claims belong to it.
    const Step step = step_;
    if (index != 0 && float_mode() != step.float_mode) set_float_mode(step.float_mode);
    std::byte* scratch = nullptr;
    int64_t count = 0;
    for (; claimed; claimed = stays() ? share.claim(index, owner) : std::nullopt, ++count) {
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

  std::array<Seat, most_threads> seats_;

  // These share a line, which a worker then fetches once for both.
  alignas(apart) Step step_{};
  std::atomic<int64_t> unfinished_ = 0;

  alignas(apart) uint32_t step_number_ = 0;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  int64_t failed_tile_ = 0;
};

}  // namespace

// The process's worker threads. Each takes the seat that `CoreShares` gives it, and leaves that
// seat after the tile that it is on.
//
// They are never destroyed: joining threads at exit would hang in a forked child, and race with
// calls that other threads are still making.
class Workers {
 public:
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

  CoreShares& shares() { return shares_; }

  // A model may have been opened with the default before the process was given fewer cores, as in
  // a server that forks and pins its children. Only a larger number asks for more than the cores.
  int threads_for(int wanted) const {
    return std::clamp(wanted, 1, wanted <= former_cores_ ? cores_ : most_threads);
  }

  void run(const Work& work, int caller, int threads) {
    for (int64_t first = 0; first < work.tiles;) {
      const int64_t tiles = std::min(work.tiles - first, TileRange::most_tiles);
      const Helpers helpers = hire(caller, static_cast<int>(std::min<int64_t>(threads, tiles)) - 1);
      if (helpers.count == 0) {
        // Just one tile, as workers may come free in the course of a long step.
        work.call(work.context, first++, thread_scratch(work.scratch_bytes));
        continue;
      }
      Team& team = team_of(caller);
      team.offer(work, first, tiles, helpers.count + 1);
      wake(helpers);
      team.finish();
      first += tiles;
    }
  }

 private:
  using Helpers = CoreShares::Helpers;
  using Post = CoreShares::Post;

  struct alignas(apart) Thread {
    std::atomic<int> asleep = 0;
    Workers* workers = nullptr;
  };

  // What a worker last saw. A caller has no team before its first step with helpers.
  struct Sight {
    Post post;
    Team* team = nullptr;
    uint32_t step_number = 0;

    bool operator==(const Sight&) const = default;
  };

  Helpers hire(int caller, int wanted) {
    shares_.review(caller, wanted);
    Helpers helpers = shares_.helpers(caller);
    int end = helpers.first + std::min<int>(helpers.count, wanted);
    if (end > helpers.first && end > started_.load(std::memory_order_relaxed)) end = grow(end);
    helpers.count = static_cast<int16_t>(std::max(end - helpers.first, 0));
    return helpers;
  }

  Team& team_of(int caller) {
    std::atomic<Team*>& team = teams_[caller];
    if (team.load(std::memory_order_relaxed) == nullptr) team.store(new Team);
    return *team.load(std::memory_order_relaxed);
  }

  void wake(Helpers helpers) {
    // A write, so that a worker on its way to sleep either is counted here or sees its share.
    if (sleepers_.fetch_add(0) == 0) return;
    for (int i = helpers.first; i < helpers.first + helpers.count; ++i) {
      std::atomic<int>& asleep = threads_[i].asleep;
      if (asleep.load() != 0 && asleep.exchange(0) != 0) asleep.notify_one();
    }
  }

  // Gives how many of the first `count` workers exist, which is fewer if the system refuses one.
  int grow(int count) {
    const std::scoped_lock lock(growing_);
    // A new thread inherits the mask. Signals belong to the application, but for a fault's own.
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    while (started_ < count && Clock::now() >= next_attempt_) {
      Thread& thread = threads_[started_];
      thread.workers = this;
      sigset_t previous;
      pthread_sigmask(SIG_SETMASK, &blocked, &previous);
      pthread_t handle{};
      if (pthread_create(&handle, nullptr, serve, &thread) == 0) {
#ifdef __linux__
        pthread_setname_np(handle, "fusee");
#endif
        pthread_detach(handle);
        ++started_;
      } else {
        next_attempt_ = Clock::now() + retry_refused_thread;
      }
      pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    }
    return std::min<int>(started_, count);
  }

  [[noreturn]] static void* serve(void* argument) {
    auto* self = static_cast<Thread*>(argument);
    Workers& workers = *self->workers;
    const auto index = static_cast<int>(self - workers.threads_.data());
    inside_tile = true;
    prepare_to_throw();
    widen_affinity_to_process();
    auto turn_began = Clock::now();
    for (Sight seen;;) {
      workers.await_change(index, seen);
      seen = workers.look(index);
      if (seen.team == nullptr) continue;
      seen.team->take_part(seen.post.seat,
                           [&] { return workers.shares_.post(index) == seen.post; });
      if (Clock::now() - turn_began > longest_turn) {
        std::this_thread::yield();
        turn_began = Clock::now();
      }
    }
  }

  Sight look(int index) const {
    Sight sight{shares_.post(index)};
    if (sight.post.caller == CoreShares::nobody) return sight;
    sight.team = teams_[sight.post.caller].load(std::memory_order_acquire);
    if (sight.team == nullptr) return sight;
    sight.step_number = sight.team->seat(sight.post.seat).step_number.load();
    return sight;
  }

  void await_change(int index, const Sight& seen) {
    const auto ready = [&] { return look(index) != seen; };
    const bool has_post = seen.post.caller != CoreShares::nobody;
    Clock::duration last_wanted{};
    const auto give_up = [&](Clock::duration waited) {
      if (!has_post && !shares_.has_spare_core()) return true;
      if (has_post && shares_.is_in_call(seen.post.caller)) last_wanted = waited;
      return waited > spin_within_region || waited - last_wanted > spin_between_regions;
    };
    if (spin_until(ready, give_up)) return;
    Thread& self = threads_[index];
    self.asleep.store(1);
    sleepers_.fetch_add(1);
    if (!ready()) self.asleep.wait(1);
    self.asleep.store(0);
    sleepers_.fetch_sub(1);
  }

  int cores_ = process_cores();
  int former_cores_ = largest_default_threads();
  CoreShares shares_{cores_};
  std::array<Thread, most_threads> threads_;
  std::array<std::atomic<Team*>, most_threads> teams_{};

  alignas(apart) std::atomic<int> sleepers_ = 0;
  std::atomic<int> started_ = 0;
  ForkSafeMutex growing_;
  Clock::time_point next_attempt_;
};

static_assert(most_threads <= 256, "A tile range counts threads in eight bits.");

ParallelRegion::~ParallelRegion() {
  if (workers_ != nullptr && caller_ != CoreShares::nobody) workers_->shares().leave(caller_);
}

void ParallelRegion::run(const Work& work) {
  if (work.tiles <= 0) return;
  if (inside_tile) {
    // The enclosing tile is using the thread's scratch.
    const std::shared_ptr<void> scratch = allocate(work.scratch_bytes);
    return run_tiles(work, static_cast<std::byte*>(scratch.get()));
  }
  const InsideTile inside;
  if (workers_ == nullptr) {
    workers_ = &Workers::instance();
    threads_ = workers_->threads_for(threads_);
    caller_ = workers_->shares().enter(threads_);
  }
  if (work.tiles > 1 && threads_ > 1 && caller_ != CoreShares::nobody) {
    return workers_->run(work, caller_, threads_);
  }
  run_tiles(work, thread_scratch(work.scratch_bytes));
}

}  // namespace fusee::detail
