#include "support/failing_allocations.h"

#include <atomic>
#include <cerrno>
#include <cstdlib>

#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define FUSEE_WRAPS_MALLOC
#endif
#ifdef __has_feature
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#undef FUSEE_WRAPS_MALLOC
#endif
#endif

namespace fusee::detail::testing {
namespace {

std::atomic<int64_t> position = 0;  // Of the next allocation, where the first to fail has 0.
std::atomic<int64_t> failures = 0;

}  // namespace

FailingAllocations::FailingAllocations(int64_t skipped, int64_t count) {
  position = -skipped;
  failures = count;
}

FailingAllocations::~FailingAllocations() { failures = 0; }

bool FailingAllocations::any_failed() { return position > 0; }

#ifdef FUSEE_WRAPS_MALLOC

bool FailingAllocations::are_possible() { return true; }

namespace {

bool fails() {
  const int64_t count = failures;
  if (count == 0) return false;
  const int64_t own = position++;
  if (own < 0 || own >= count) return false;
  errno = ENOMEM;
  return true;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept { return fails() ? nullptr : __libc_malloc(bytes); }

void* calloc(size_t count, size_t bytes) noexcept {
  return fails() ? nullptr : __libc_calloc(count, bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return fails() ? nullptr : __libc_memalign(alignment, bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)

#else

bool FailingAllocations::are_possible() { return false; }

#endif

}  // namespace fusee::detail::testing
