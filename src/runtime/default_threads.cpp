#include "runtime/default_threads.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <set>
#include <thread>
#include <vector>

#include "core/text.h"
#include "runtime/thread_pool.h"

namespace fusee::detail {
namespace {

std::vector<int> allowed_processors() {
  std::vector<int> allowed;
#ifdef __linux__
  // One `cpu_set_t` is too small for the largest machines, and the call then fails.
  std::vector<cpu_set_t> sets(8);
  const size_t bytes = sets.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, sets.data()) == 0) {
    for (size_t cpu = 0; cpu < bytes * 8; ++cpu) {
      if (CPU_ISSET_S(cpu, bytes, sets.data())) allowed.push_back(static_cast<int>(cpu));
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

int default_threads() { return usable_cores(allowed_processors(), ""); }

}  // namespace fusee::detail
