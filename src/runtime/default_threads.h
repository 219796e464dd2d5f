#pragma once

#include <span>
#include <string>

namespace fusee::detail {

// What `default_threads` gives to a process that may run on the logical processors `allowed`,
// going by the /proc and /sys under `root`. What cannot be read sets no limit.
int usable_cores(std::span<const int> allowed, const std::string& root);

}  // namespace fusee::detail
