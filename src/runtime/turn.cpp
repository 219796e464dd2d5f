#include "runtime/turn.h"

#include <tuple>
#include <utility>

#include "fusee/error.h"
#include "runtime/interruption.h"

namespace fusee::detail {
namespace {

// A forked child's new thread may get the id of a holder that the fork left behind.
thread_local int turns_held = 0;

}  // namespace

void Turn::lock() {
  const std::thread::id self = std::this_thread::get_id();
  {
    const std::scoped_lock guard(renewing_);
    if (lock_->depth != fork_depth() && (turns_held == 0 || lock_->holder != self)) {
      // The old one may be locked, and so cannot be destroyed.
      std::ignore = std::exchange(lock_, std::make_unique<Lock>()).release();
    }
  }
  if (lock_->holder == self) throw Error("A model with state is used from within its own call.");
  while (!lock_->mutex.try_lock() && !lock_->mutex.try_lock_for(std::chrono::milliseconds(50))) {
    Interruptible::poll();
  }
  lock_->holder = self;
  ++turns_held;
}

void Turn::unlock() {
  --turns_held;
  lock_->holder = std::thread::id();
  lock_->mutex.unlock();
}

}  // namespace fusee::detail
