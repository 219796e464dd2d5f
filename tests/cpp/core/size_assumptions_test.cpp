#include "core/size_assumptions.h"

#include <gtest/gtest.h>

#include <random>

namespace fusee::detail {
namespace {

TEST(Assumptions, AnEquationEliminatesTheLaterSymbol) {
  Assumptions known;
  const Size a = known.add_symbol({}, 3);
  const Size b = known.add_symbol({}, 7);
  known.assume(equal(b, 2 * a + 1));
  EXPECT_FALSE(known.is_eliminated(0));
  EXPECT_TRUE(known.is_eliminated(1));
  EXPECT_EQ(known.simplified(b - 2 * a), 1);
  known.assume(equal(a, 3));
  EXPECT_EQ(known.simplified(b), 7);
}

TEST(Assumptions, ABoundDecidesComparisonsButSubstitutionKeepsThem) {
  Assumptions known;
  const Size a = known.add_symbol({}, 40);
  known.assume(less_equal(2, floor_div(a, 8)));
  EXPECT_EQ(known.simplified(max(a, 16)), a);
  EXPECT_EQ(known.simplified(equal(a, 1)), 0);
  EXPECT_FALSE(known.substituted(equal(a, 1)).is_constant());
}

TEST(Assumptions, ThePaddingToAMultipleIsKnownToBeSmall) {
  Assumptions known;
  const Size a = known.add_symbol({}, 10);
  EXPECT_EQ(known.range_of(-4 * floor_div(-a, 4) - a), (Range{0, 3}));
}

TEST(Assumptions, WhatIsAssumedOfDataCanBeForgotten) {
  Assumptions known;
  const Size a = known.add_symbol({}, 3);
  const Size found = known.add_symbol({}, std::nullopt);
  EXPECT_EQ(known.in_example(a + 1), 4);
  EXPECT_EQ(known.in_example(a + found), std::nullopt);
  known.assume(less_equal(2, a));
  known.assume(less_equal(5, found));
  EXPECT_EQ(known.simplified(less(4, found)), 1);
  known.forget_data_since(0);
  EXPECT_FALSE(known.simplified(less(4, found)).is_constant());
  EXPECT_EQ(known.simplified(less(1, a)), 1);
}

Size random_size(std::mt19937& random, std::span<const Size> symbols, int depth) {
  const auto small = [&] { return static_cast<int64_t>(random() % 4) + 1; };
  if (depth == 0) return random() % 3 == 0 ? Size(small()) : symbols[random() % symbols.size()];
  const Size a = random_size(random, symbols, depth - 1);
  const Size b = random_size(random, symbols, depth - 1);
  const int64_t n = small();
  const std::array made = {a + b,     a - b,     a * b,           floor_div(a, n),
                           min(a, b), max(a, b), floor_mod(a, n), floor_div(a, n) * n - b};
  return made[random() % made.size()];
}

TEST(Assumptions, SimplifyingKeepsTheValueWhereverTheAssumptionsHold) {
  std::mt19937 random(0);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  for (int round = 0; round < 2000; ++round) {
    Assumptions known;
    const std::vector<int64_t> example = {round % 7, round % 5};
    const std::array symbols = {known.add_symbol({}, example[0]), known.add_symbol({}, example[1])};
    std::vector<Size> conditions;
    for (const auto compare : {equal, less_equal}) {
      const Size test = compare(random_size(random, symbols, 2), random_size(random, symbols, 1));
      conditions.push_back(test.evaluate(example) != 0 ? test : negate(test));
      known.assume(conditions.back());
    }
    const Size size = random_size(random, symbols, 3);
    const Size simple = known.simplified(size);
    for (int64_t point = 0; point < 81; ++point) {
      const std::vector<int64_t> at = {point / 9, point % 9};
      if (conditions[0].evaluate(at) == 0 || conditions[1].evaluate(at) == 0) continue;
      ASSERT_EQ(simple.evaluate(at), size.evaluate(at)) << size.text() << " in round " << round;
    }
  }
}

}  // namespace
}  // namespace fusee::detail
