#pragma once

#include <cstdint>

namespace fusee::detail::testing {

// While it lives, `malloc` and its kin fail on any thread: `count` times, after `skipped`
// successes.
class FailingAllocations {
 public:
  FailingAllocations(int64_t skipped, int64_t count);
  ~FailingAllocations();
  FailingAllocations(const FailingAllocations&) = delete;
  FailingAllocations& operator=(const FailingAllocations&) = delete;

  // Not under a sanitizer, which has a `malloc` of its own, and only with glibc.
  static bool are_possible();

  // Whether any has failed since the latest was made.
  static bool any_failed();
};

}  // namespace fusee::detail::testing
