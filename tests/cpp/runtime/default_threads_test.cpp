#include "runtime/default_threads.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace fusee::detail {
namespace {

class DefaultThreads : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text << '\n';
  }
  int cores() const { return usable_cores(std::vector{0, 1, 2, 3}, root_); }

 private:
  std::filesystem::path root_ = testing::TempDir() + "fusee_cores_" + std::to_string(getpid());
};

TEST_F(DefaultThreads, CountsSiblingsAsOneCore) {
  EXPECT_EQ(cores(), 4);
  write("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0,2");
  write("sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "0,2");
  EXPECT_EQ(cores(), 3);
}

TEST_F(DefaultThreads, ObeysAnAncestorsQuotaInVersionTwo) {
  write("proc/self/cgroup", "0::/a/b");
  write("sys/fs/cgroup/a/b/cpu.max", "max 100000");
  EXPECT_EQ(cores(), 4);
  write("sys/fs/cgroup/a/cpu.max", "250000 100000");
  EXPECT_EQ(cores(), 2);
}

TEST_F(DefaultThreads, ObeysAContainersQuotaInVersionOne) {
  write("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/host/path");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cores(), 4);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000");
  EXPECT_EQ(cores(), 1);
}

}  // namespace
}  // namespace fusee::detail
