#include "backends/cpu/machine/machine.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "fusee/error.h"

namespace fusee::detail::cpu {
namespace {

class CpuDispatch : public ::testing::Test {
 protected:
  static Isa best_under(const char* cap) {
    setenv("FUSEE_ISA", cap, 1);
    return best_isa();
  }

  void SetUp() override {
    if (const char* cap = std::getenv("FUSEE_ISA")) cap_ = cap;
  }

  void TearDown() override { setenv("FUSEE_ISA", cap_.c_str(), 1); }

 private:
  std::string cap_;
};

TEST_F(CpuDispatch, TakesTheWidestSetOfTheProcessor) {
  std::vector<Isa> native = usable_isas();
  std::erase(native, Isa::avx512_emulated);
  EXPECT_EQ(best_under(""), native.back());
  // Set by whoever knows the processor: scripts/test_emulated.sh.
  if (const char* expected = std::getenv("FUSEE_TEST_EXPECTED_ISA")) {
    EXPECT_STREQ(name(best_under("")), expected);
  }
}

TEST_F(CpuDispatch, ACapNarrowsTheChoiceAndNeverWidensIt) {
  EXPECT_EQ(best_under("baseline"), Isa::baseline);
  EXPECT_EQ(best_under("neon"), is_usable(Isa::neon) ? Isa::neon : Isa::baseline);
  EXPECT_LE(best_under("avx2"), Isa::avx2);
  EXPECT_EQ(best_under("avx512"), best_under(""));
  EXPECT_THROW(best_under("avx3"), Error);
}

}  // namespace
}  // namespace fusee::detail::cpu
