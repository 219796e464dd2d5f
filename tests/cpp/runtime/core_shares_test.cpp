#include "runtime/core_shares.h"

#include <gmock/gmock.h>

#include <thread>

namespace fusee::detail {
namespace {

using ::testing::ElementsAre;

// Each caller's number of helpers, whose posts must say the same.
std::vector<int> helpers_of(const CoreShares& shares, int callers) {
  std::vector<int> counts;
  int posted = 0;
  for (int caller = 0; caller < callers; ++caller) {
    const auto [first, count] = shares.helpers(caller);
    for (int seat = 1; seat <= count; ++seat, ++posted) {
      EXPECT_EQ(shares.post(first + seat - 1).caller, caller);
      EXPECT_EQ(shares.post(first + seat - 1).seat, seat);
    }
    counts.push_back(count);
  }
  EXPECT_EQ(shares.post(posted).caller, CoreShares::nobody);
  return counts;
}

TEST(CoreShares, DealsTheCoresThatCallersLeaveEvenly) {
  CoreShares shares(8);
  EXPECT_EQ(shares.enter(8), 0);
  EXPECT_THAT(helpers_of(shares, 1), ElementsAre(7));
  shares.enter(8);
  EXPECT_THAT(helpers_of(shares, 2), ElementsAre(3, 3));
  shares.enter(8);
  EXPECT_THAT(helpers_of(shares, 3), ElementsAre(2, 2, 1));
  for (int callers = 3; callers < 12; ++callers) shares.enter(8);
  EXPECT_EQ(helpers_of(shares, 12), std::vector<int>(12));
}

TEST(CoreShares, GivesNoCallerMoreThanItWants) {
  CoreShares shares(8);
  shares.enter(1);
  shares.enter(2);
  EXPECT_TRUE(shares.has_spare_core());
  shares.enter(8);
  EXPECT_THAT(helpers_of(shares, 3), ElementsAre(0, 1, 4));
  EXPECT_FALSE(shares.has_spare_core());
}

TEST(CoreShares, ExceedsTheCoresOnlyAsFarAsOneCallerAsks) {
  CoreShares shares(2);
  shares.enter(4);
  shares.enter(4);
  EXPECT_THAT(helpers_of(shares, 2), ElementsAre(1, 1));
}

TEST(CoreShares, CountsCallsInTurnAsOneCaller) {
  CoreShares shares(4);
  for (const int threads : {4, 4, 2, 1, 4}) {
    EXPECT_EQ(shares.enter(threads), 0);
    EXPECT_THAT(helpers_of(shares, 1), ElementsAre(threads - 1));
    shares.leave(0);
  }
}

TEST(CoreShares, HandsOnTheShareOfACallerThatStaysAway) {
  CoreShares shares(4);
  shares.enter(4);
  shares.enter(4);
  shares.leave(0);
  EXPECT_THAT(helpers_of(shares, 2), ElementsAre(1, 1));
  std::this_thread::sleep_for(2 * CoreShares::grace);
  shares.review(1, 3);
  EXPECT_THAT(helpers_of(shares, 2), ElementsAre(0, 3));
}

TEST(CoreShares, ReturnsToTheCoresOnceTheCallerThatAskedForMoreStaysAway) {
  CoreShares shares(2);
  for (const int threads : {2, 2, 8}) shares.enter(threads);
  shares.leave(2);
  EXPECT_THAT(helpers_of(shares, 3), ElementsAre(1, 1, 3));
  std::this_thread::sleep_for(2 * CoreShares::grace);
  shares.review(0, 1);
  EXPECT_THAT(helpers_of(shares, 3), ElementsAre(0, 0, 0));
}

}  // namespace
}  // namespace fusee::detail
