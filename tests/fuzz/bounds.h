#pragma once

// A legal file may ask for any amount of memory or time, so the targets set bounds on both.
// An allocation past `largest_allocation` fails, as it would on a small machine.

#include <cstdint>

namespace fusee::detail::fuzz {

inline constexpr int64_t largest_allocation = int64_t{32} << 20;

// While it lives, using more than ten seconds of CPU is a finding. libFuzzer's own limit counts the
// time that passes, which on a busy machine says little.
class Deadline {
 public:
  Deadline();
  ~Deadline();
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
};

// While it lives, the memory of each new tensor, buffer and packed weight starts as this byte, up
// to its first MiB.
class FilledAllocations {
 public:
  explicit FilledAllocations(uint8_t filler);
  ~FilledAllocations();
  FilledAllocations(const FilledAllocations&) = delete;
  FilledAllocations& operator=(const FilledAllocations&) = delete;
};

[[noreturn]] void report_finding(const char* what);

}  // namespace fusee::detail::fuzz
