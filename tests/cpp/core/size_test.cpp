#include "core/size.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "core/size_parser.h"
#include "fusee/error.h"

namespace fusee::detail {
namespace {

const Size symbols[] = {Size::symbol(0, {}), Size::symbol(1, {1, 9}),
                        Size::symbol(2, {Range::lowest, Range::highest})};

Size parse(std::string_view text) {
  return parse_size(text, [](std::string_view name) -> std::optional<Size> {
    if (name == "s0" || name == "s1" || name == "s2") return symbols[name[1] - '0'];
    return std::nullopt;
  });
}

TEST(Size, ProvesEqualWhatModelsCompute) {
  EXPECT_EQ(parse("(s0 + 1) * (s0 - 1)"), parse("s0 ** 2 - 1"));
  EXPECT_EQ(parse("384 * s0 * s1 // (12 * s1)"), parse("32 * s0"));
  EXPECT_EQ(parse("((s0 - 1) // 2 + 1 - 1) // 2 + 1"), parse("(s0 + 3) // 4"));
  EXPECT_EQ(parse("min(s1, 512)"), parse("s1"));
  EXPECT_EQ(parse("(4 * s0 + 6) % 2"), 0);
  EXPECT_EQ(parse("2 * s0 == 3"), 0);
  EXPECT_EQ(parse("not s0 != s1"), parse("s1 == s0"));
  EXPECT_NE(parse("min(s0, 512)"), parse("s0"));
}

// Left open, these would be printed in another grouping, and decided when they are read.
TEST(Size, DecidesConditionsWhoseBoundsOverflow) {
  const Size huge = Size::symbol(0, {int64_t{1} << 62, Range::highest});
  EXPECT_EQ(equal(23 * huge, 23), 0);
  EXPECT_EQ(less_equal(23 * huge, 23), 0);
  EXPECT_EQ(less_equal(23, 23 * huge), 1);
  EXPECT_EQ(less(huge + (Range::highest - 2), 0), 0);
  EXPECT_EQ(less(0, -huge - (Range::highest - 2)), 0);
  EXPECT_EQ(less_equal(Range::highest + 2 * (huge - 1), huge), 0);
  EXPECT_NE(equal(symbols[1] * -Range::highest, -Range::highest), 0);
}

TEST(Size, RefusesOverflowAndDivisionByZero) {
  const int64_t values[] = {int64_t{1} << 40, 1, 0};
  EXPECT_THROW(parse("s0 * s0").evaluate(values), InputError);
  EXPECT_THROW(parse("s0 // s2").evaluate(values), InputError);
}

TEST(Size, RefusesMalformedText) {
  for (const char* text : {"", "s0 +", "n", "(s0", "s0 s1", "sqrt(s0)", "99999999999999999999"}) {
    EXPECT_THROW(parse(text), FormatError) << text;
  }
  EXPECT_THROW(parse(std::string(100000, '(')), FormatError);
}

struct Sample {
  Size size;
  int64_t value;
};

// A random expression, beside its value by plain arithmetic.
Sample random_expression(std::mt19937& random, Bindings values, int depth) {
  if (depth == 0) {
    const auto pick = static_cast<int64_t>(random() % 24);
    return pick < 12 ? Sample{symbols[pick % 3], values[pick % 3]} : Sample{pick - 16, pick - 16};
  }
  const auto [a, x] = random_expression(random, values, depth - 1);
  const auto [b, y] = random_expression(random, values, static_cast<int>(random() % depth));
  const auto quotient = y == 0 ? 0 : static_cast<int64_t>(std::floor(1.0 * x / y));
  switch (random() % (y == 0 ? 8 : 12)) {
    case 0:
      return {a + b, x + y};
    case 1:
      return {a - b, x - y};
    case 2:
      return {a * b, x * y};
    case 3:
      return {min(a, b), std::min(x, y)};
    case 4:
      return {max(a, b), std::max(x, y)};
    case 5:
      return {less(a, b), x < y};
    case 6:
      return {negate(equal(a, b)), x != y};
    case 7:
      return {choose(less_equal(a, b), a, 3), x <= y ? x : 3};
    case 8:
      return {floor_mod(a, b), x - quotient * y};
    default:
      return {floor_div(a, b), quotient};
  }
}

TEST(Size, SimplifyingKeepsValuesRangesAndText) {
  std::mt19937 random(1);
  for (int round = 0; round < 20000; ++round) {
    const int64_t values[] = {static_cast<int64_t>(random() % 12),
                              static_cast<int64_t>(random() % 9) + 1,
                              static_cast<int64_t>(random() % 21) - 10};
    const auto [size, value] = random_expression(random, values, 1 + round % 4);
    ASSERT_EQ(size.evaluate(values), value) << size.text();
    ASSERT_LE(size.range().min, value) << size.text();
    ASSERT_GE(size.range().max, value) << size.text();
    ASSERT_EQ(parse(size.text()), size) << size.text();
  }
}

}  // namespace
}  // namespace fusee::detail
