// Usage: bandwidth CPU...
// Prints the GB/s at which one thread on each CPU reads memory that no cache holds.
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr size_t kBytes = size_t{1} << 30;
constexpr size_t kLine = 64;
constexpr int kTrials = 3;

// One word of each line fetches all of it. Several streams keep more lines on their way at once.
void sweep(int cpu, const char* memory, size_t bytes, size_t streams) {
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  sched_setaffinity(0, sizeof(only), &only);
  // An odd number of lines, so that the streams do not meet in one set of a cache.
  const size_t length = ((bytes / streams / kLine - 1) | 1) * kLine;
  for (size_t at = 0; at < length; at += kLine) {
    for (size_t stream = 0; stream < streams; ++stream) {
      *reinterpret_cast<const volatile uint64_t*>(memory + stream * length + at);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  auto* memory = static_cast<char*>(std::aligned_alloc(size_t{1} << 21, kBytes));
  if (memory == nullptr || argc < 2) return 1;
  madvise(memory, kBytes, MADV_HUGEPAGE);
  std::memset(memory, 1, kBytes);
  const size_t share = kBytes / (argc - 1) / kLine * kLine;
  double best = 0;
  for (const size_t streams : {1, 2, 4, 8}) {
    for (int trial = 0; trial < kTrials; ++trial) {
      const auto start = std::chrono::steady_clock::now();
      std::vector<std::jthread> threads;
      for (int i = 1; i < argc; ++i) {
        threads.emplace_back(sweep, std::stoi(argv[i]), memory + (i - 1) * share, share, streams);
      }
      threads.clear();
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      best = std::max(best, kBytes / taken.count() / 1e9);
    }
  }
  std::printf("%.2f\n", best);
}
