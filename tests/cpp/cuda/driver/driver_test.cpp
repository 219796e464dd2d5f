#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>

#include "cuda/gpu_test.h"
#include "driver/allocator.h"
#include "driver/disk_cache.h"
#include "driver/releases.h"
#include "driver/sha256.h"

namespace fusee::detail::cuda {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::EndsWith;

TEST(CudaDigest, MatchesTheStandardsExamples) {
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
            "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  EXPECT_EQ(sha256(std::string(1000000, 'a')),
            "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

class CudaDiskCache : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  fs::path file(const std::string& key) const {
    return folder_ / "kernels" / key.substr(0, 2) / (key + ".cubin");
  }

  fs::path folder_ = testing::TempDir() + "fusee_cache_" + std::to_string(getpid());
  std::string key_ = sha256("a kernel");
};

TEST_F(CudaDiskCache, GivesWhatAnotherStored) {
  const std::string content("a\0b", 3);
  EXPECT_EQ(DiskCache(folder_).find(key_), std::nullopt);
  DiskCache(folder_).store(key_, content);
  EXPECT_EQ(DiskCache(folder_).find(key_), content);
}

TEST_F(CudaDiskCache, IgnoresAndReplacesDamagedEntries) {
  const DiskCache cache(folder_);
  cache.store(key_, "content");
  std::fstream(file(key_)).seekp(-1, std::ios::end).put('x');
  EXPECT_EQ(cache.find(key_), std::nullopt);
  fs::resize_file(file(key_), 3);
  EXPECT_EQ(cache.find(key_), std::nullopt);
  cache.store(key_, "content");
  EXPECT_EQ(cache.find(key_), "content");
}

TEST_F(CudaDiskCache, DoesWithoutAFolderThatCannotBeMade) {
  std::ofstream(folder_).put('x');
  const DiskCache cache(folder_);
  cache.store(key_, "content");
  EXPECT_EQ(cache.find(key_), std::nullopt);
}

TEST_F(CudaDiskCache, DropsTheEntryThatWasUnusedForLongest) {
  const DiskCache cache(folder_, 256 * 2500);
  const std::string content(1000, 'x');
  const auto key = [](char last) { return std::string(digest_length - 1, '0') + last; };
  for (const char last : {'1', '2'}) {
    cache.store(key(last), content);
    fs::last_write_time(file(key(last)), fs::file_time_type::clock::now() - std::chrono::hours(1));
  }
  EXPECT_TRUE(cache.find(key('1')));
  cache.store(key('3'), content);
  EXPECT_TRUE(cache.find(key('1')));
  EXPECT_FALSE(cache.find(key('2')));
  EXPECT_TRUE(cache.find(key('3')));
}

TEST(CudaLibrary, NamesThePackageToInstall) {
  EXPECT_THAT([] { NvidiaLibrary({{"libabsent.so.1"}, "a-package"}).path(); },
              throws("pip install a-package"));
}

TEST(CudaLibrary, NamesAMissingFunction) {
  void (*function)() = nullptr;
  EXPECT_THAT(
      [&] { NvidiaLibrary({{"libabsent.so.1", "libm.so.6"}, ""}).bind(function, "absent"); },
      throws("libm.so.6 lacks absent"));
}

TEST(CudaLibrary, IsOfNoLaterReleaseThanTheDriver) {
  for (const auto files : {nvrtc_files, cublas_files}) {
    EXPECT_THAT(files(12).names, ElementsAre(EndsWith(".so.12")));
    EXPECT_THAT(files(12).package, EndsWith("-cu12"));
    EXPECT_THAT(files(13).names, ElementsAre(EndsWith(".so.13"), EndsWith(".so.12")));
  }
  EXPECT_THAT([] { check_cudnn_release("libcudnn.so.9", 13, 12); },
              throws("pip install nvidia-cudnn-cu12"));
  EXPECT_NO_THROW(check_cudnn_release("libcudnn.so.9", 12, 13));
}

TEST(CudaSizeClass, WastesAtMostAnEighth) {
  EXPECT_EQ(size_class(0), 512);
  for (int64_t bytes = 4097; bytes < int64_t{1} << 40; bytes = bytes * 3 + 1) {
    EXPECT_GE(size_class(bytes), bytes);
    EXPECT_LE(size_class(bytes), bytes + bytes / 8);
  }
}

using CudaDriver = GpuTest;

TEST_P(CudaDriver, RefusesADeviceThatIsNotThere) {
  EXPECT_THAT([] { open_gpu(99); }, throws("no device cuda:99"));
}

TEST_P(CudaDriver, LeavesTheCallersContextAsItWas) {
  cu::Context before = nullptr;
  cu::Context after = nullptr;
  driver().current_context(&before);
  EXPECT_THAT(values_of(on_gpu({1, 2})), ElementsAre(1, 2));
  driver().current_context(&after);
  EXPECT_EQ(after, before);
}

TEST_P(CudaDriver, RefusesWorkAfterAFork) {
  Tensor inherited = allocate_tensor(i64, {4});
  const pid_t child = fork();
  if (child == 0) {
    inherited = {};
    _exit(testing::Value([] { gpu(); }, throws("forked")) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_P(CudaDriver, ReusesMemoryOnlyOnItsOwnStream) {
  const void* first = gpu().allocate(5000).get();
  {
    const StreamScope scope(new_stream());
    EXPECT_NE(gpu().allocate(5000).get(), first);
  }
  EXPECT_EQ(gpu().allocate(4999).get(), first);
}

TEST_P(CudaDriver, StillWorksAfterRunningOutOfMemory) {
  EXPECT_THAT([] { gpu().allocate(int64_t{1} << 42); }, throws("out of memory: 4"));
  EXPECT_THAT(values_of(on_gpu({7})), ElementsAre(7));
}

TEST_P(CudaDriver, NamesAKernelThatDoesNotCompile) {
  const KernelPtr kernel = std::make_shared<Kernel>(Kernel{"broken", "no_such_type x;"});
  EXPECT_THAT([&] { gpu().prepare({&kernel, 1}); },
              testing::AllOf(throws("failed for broken"), throws("no_such_type")));
}

TEST_P(CudaDriver, CopiesAnyStrides) {
  const Tensor source = on_gpu({0, 1, 2, 3, 4, 5});
  EXPECT_THAT(values_of(view(source, 0, {3, 2}, {1, 3})), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(values_of(view(source, 5, {2, 2}, {-2, 0})), ElementsAre(5, 5, 3, 3));
  gpu().copy(view(on_host({7, 8, 9}), 2, {3}, {-1}), view(source, 0, {3}, {2}));
  EXPECT_THAT(values_of(source), ElementsAre(9, 1, 8, 3, 7, 5));

  const Tensor host = on_host({0, 0, 0});
  gpu().copy(view(source, 0, {2}, {1}), view(host, 0, {2}, {2}));
  EXPECT_THAT(std::vector(host.data<int64_t>(), host.data<int64_t>() + 3), ElementsAre(9, 0, 1));
}

TEST_P(CudaDriver, LetsTheSourceOfAnUploadChangeAtOnce) {
  const StreamScope scope(new_stream());
  std::vector<int64_t> values(100);
  std::iota(values.begin(), values.end(), 0);
  const Tensor source = on_host({0});
  const Tensor target = allocate_tensor(i64, {std::ssize(values)});
  for (const int64_t value : values) {
    *source.data<int64_t>() = value;
    gpu().copy(source, view(target, value, {1}, {1}));
  }
  EXPECT_EQ(values_of(target), values);
}

TEST_P(CudaDriver, CopiesBetweenViewsThatOverlap) {
  const Tensor both = on_gpu({0, 1, 2, 3});
  gpu().copy(view(both, 3, {4}, {-1}), both);
  EXPECT_THAT(values_of(both), ElementsAre(3, 2, 1, 0));
}

TEST_P(CudaDriver, CopiesWideElementsInParts) {
  const Tensor source = on_gpu({0, 1, 2, 3, 4});
  const Tensor target = allocate_tensor(i64, {4});
  gpu().copy({c128, {2}, {-1}, source.data<int64_t>() + 3, nullptr, source.device()},
             {c128, {2}, {1}, target.data(), nullptr, target.device()});
  EXPECT_THAT(values_of(target), ElementsAre(3, 4, 1, 2));
}

TEST_P(CudaDriver, ConvertsIndicesAsItCopies) {
  std::vector<int64_t> values(40000);
  std::iota(values.begin(), values.end(), -5);
  const Tensor narrow = allocate_tensor(i32, {std::ssize(values)});
  gpu().copy(on_host(values), narrow);
  EXPECT_EQ(values_of(narrow), values);
}

INSTANTIATE_TEST_SUITE_P(Gpus, CudaDriver, testing::ValuesIn(gpu_indices()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CudaDriver);

}  // namespace
}  // namespace fusee::detail::cuda
