#include "runtime/default_threads.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <numeric>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "core/text.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

std::atomic<int> largest_default = 0;

#ifdef __linux__
// One `cpu_set_t` is too small for the largest machines, and the call then fails.
using Affinity = std::array<cpu_set_t, 8>;

// That of the calling thread together with that of another, where 0 is the calling thread again.
std::optional<Affinity> affinity_with(pid_t other) {
  Affinity own{};
  Affinity others{};
  if (sched_getaffinity(0, sizeof own, own.data()) != 0) return std::nullopt;
  if (sched_getaffinity(other, sizeof others, others.data()) == 0) {
    CPU_OR_S(sizeof own, own.data(), own.data(), others.data());
  }
  return own;
}
#endif

std::vector<int> allowed_processors([[maybe_unused]] pid_t other) {
  std::vector<int> allowed;
#ifdef __linux__
  if (const std::optional<Affinity> sets = affinity_with(other)) {
    for (size_t cpu = 0; cpu < sizeof(Affinity) * 8; ++cpu) {
      if (CPU_ISSET_S(cpu, sizeof(Affinity), sets->data()))
        allowed.push_back(static_cast<int>(cpu));
    }
    return allowed;
  }
#endif
  allowed.resize(std::thread::hardware_concurrency());
  std::iota(allowed.begin(), allowed.end(), 0);
  return allowed;
}

// Two hardware threads of a core share its multipliers, so the second adds nothing to a kernel.
int64_t physical_cores(std::span<const int> allowed, const std::string& root) {
  std::set<std::string> cores;
  for (const int cpu : allowed) {
    std::string siblings = cat(cpu);
    std::ifstream(
        cat(root, "/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list")) >>
        siblings;
    cores.insert(siblings);
  }
  return std::ssize(cores);
}

// Whole processors, because a group that spins past its quota is stopped until the next period.
// No quota is written "max" in version 2, and -1 in version 1.
int64_t quota_in(const std::string& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group + "/cpu.max") >> quota >> period)) {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : most_threads;
}

// Every ancestor's quota binds too. Going up also finds a container's own group, which is mounted
// as the root while /proc may still give its path on the host.
int64_t smallest_quota(const std::string& mount, std::string path) {
  int64_t smallest = quota_in(mount);
  for (; path.size() > 1 && path.front() == '/'; path.erase(path.rfind('/'))) {
    smallest = std::min(smallest, quota_in(mount + path));
  }
  return smallest;
}

int64_t cgroup_quota(const std::string& root) {
  const std::string mounts = root + "/sys/fs/cgroup";
  int64_t smallest = most_threads;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    if (controllers.empty()) {
      smallest = std::min(smallest, smallest_quota(mounts, path));
    } else if (cat(',', controllers, ',').find(",cpu,") != std::string::npos) {
      smallest = std::min({smallest, smallest_quota(cat(mounts, '/', controllers), path),
                           smallest_quota(mounts + "/cpu", path)});
    }
  }
  return smallest;
}

}  // namespace

int usable_cores(std::span<const int> allowed, const std::string& root) {
  const int64_t cores = std::min(physical_cores(allowed, root), cgroup_quota(root));
  return static_cast<int>(std::clamp<int64_t>(cores, 1, most_threads));
}

int default_threads() {
  const int cores = usable_cores(allowed_processors(0), "");
  int largest = largest_default.load();
  while (largest < cores && !largest_default.compare_exchange_weak(largest, cores)) {
  }
  return cores;
}

int largest_default_threads() { return largest_default.load(); }

int process_cores() { return usable_cores(allowed_processors(getpid()), ""); }

void widen_affinity_to_process() {
#ifdef __linux__
  if (const std::optional<Affinity> sets = affinity_with(getpid())) {
    sched_setaffinity(0, sizeof(Affinity), sets->data());
  }
#endif
}

}  // namespace fusee::detail
