#pragma once

#include <span>
#include <string>

namespace fusee::detail {

// What `default_threads` gives to a process that may run on the logical processors `allowed`,
// going by the /proc and /sys under `root`. What cannot be read sets no limit.
int usable_cores(std::span<const int> allowed, const std::string& root);

// The most that `default_threads` has given, here or in the process that this one was forked from.
int largest_default_threads();

// As `default_threads`, with the main thread's processors too. The pool serves the whole process,
// even if a thread that is pinned to one core is the first to use it.
int process_cores();

// Lets the calling thread run on the main thread's processors too.
void widen_affinity_to_process();

}  // namespace fusee::detail
