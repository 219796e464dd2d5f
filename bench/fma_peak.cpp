// Usage: fma_peak CPU...
// Prints the float32 GFLOP/s that one thread on each CPU reaches on multiply-adds between
// registers, and the vectors' width in bits. Build it for the processor, with -ffp-contract=fast.
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

// Enough independent sums to hide the latency on every pipe, and few enough to stay in registers.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kSums = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8, kSums = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kSums = 24;
#else
constexpr int kLanes = 4, kSums = 12;
#endif
constexpr int kSteps = 10'000'000;
constexpr int kTrials = 20;

using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;

void multiply_add(int cpu) {
  // A trial is too short for the scheduler to spread the threads out by itself.
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  sched_setaffinity(0, sizeof(only), &only);

  // Volatile, so that the compiler can neither fold the loop nor drop it.
  volatile float opaque = 0.5f;
  const Vector factor = Vector{} + opaque;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < kLanes; ++lane) opaque = sum[lane];
  }
}

double trial(const std::vector<int>& cpus) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> workers;
  for (int cpu : cpus) workers.emplace_back(multiply_add, cpu);
  for (std::thread& worker : workers) worker.join();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return 2e-9 * kLanes * kSums * kSteps * cpus.size() / elapsed.count();
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<int> cpus;
  for (int i = 1; i < argc; ++i) cpus.push_back(std::stoi(argv[i]));
  double best = 0;
  for (int i = 0; i < kTrials; ++i) best = std::max(best, trial(cpus));
  std::printf("%.1f %d\n", best, kLanes * 32);
}
