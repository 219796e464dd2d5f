#include "fuzz/bounds.h"

#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <new>

extern "C" const char* __asan_default_options() {
  static_assert(fusee::detail::fuzz::largest_allocation == 32 << 20);
  return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=32:"
         "malloc_context_size=6:detect_stack_use_after_return=0";
}

extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }

// The sanitizer's own `new` ends the process when it fails.
void* operator new(size_t bytes) {
  if (void* block = std::malloc(bytes)) return block;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t) noexcept { std::free(block); }

namespace {
std::atomic<int> chosen_filler = -1;
}

// Under the sanitizer, Fusee's `allocate` calls this.
extern "C" int __interceptor_posix_memalign(void** block, size_t alignment, size_t bytes);
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
extern "C" int posix_memalign(void** block, size_t alignment, size_t bytes) noexcept {
  const int failure = __interceptor_posix_memalign(block, alignment, bytes);
  if (failure == 0 && chosen_filler >= 0) {
    std::memset(*block, chosen_filler, std::min<size_t>(bytes, 1 << 20));
  }
  return failure;
}

namespace fusee::detail::fuzz {
namespace {

void allow_seconds(int seconds) {
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace

Deadline::Deadline() {
  std::signal(SIGPROF, [](int) { report_finding("an input takes too long"); });
  allow_seconds(10);
}

Deadline::~Deadline() { allow_seconds(0); }

FilledAllocations::FilledAllocations(uint8_t filler) { chosen_filler = filler; }

FilledAllocations::~FilledAllocations() { chosen_filler = -1; }

void report_finding(const char* what) {
  for (const char* part : {"FINDING: ", what, "\n"}) {
    if (write(STDERR_FILENO, part, std::strlen(part)) < 0) break;
  }
  std::abort();
}

}  // namespace fusee::detail::fuzz
