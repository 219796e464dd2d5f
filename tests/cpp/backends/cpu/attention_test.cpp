#include <limits>

#include "backends/cpu/strided_graph.h"

namespace fusee::detail::testing {
namespace {

TEST(CpuAttention, MatchesOverSizesStridesAndMasks) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    StridedGraph g(seed);
    const int64_t batch = g.between(1, 2), groups = g.between(1, 2),
                  heads = groups * g.between(1, 2);
    const int64_t queries = g.pick({1, 2, 5, 16, 33, 131}), keys = g.pick({1, 7, 9, 32, 97, 200});
    const int64_t depth = g.pick({1, 8, 19}), value_depth = g.pick({3, 8, 38});
    std::vector<Value> operands = {g.strided(f32, {batch, queries, heads, depth}),
                                   g.strided(f32, {batch, keys, groups, depth}),
                                   g.strided(f32, {batch, keys, groups, value_depth})};
    if (seed % 3 != 0)
      operands.push_back(
          g.broadcasting(seed % 3 == 1 ? boolean : f32, {batch, heads, queries, keys}));
    ASSERT_TRUE(g.check(emit(op::Attention{0.4, seed % 2 == 0}, operands))) << "seed " << seed;
  }
}

// The first query sees nothing, and the others see only keys past the first block.
TEST(CpuAttention, HandlesKeysThatAreAllMasked) {
  constexpr int64_t kKeys = 250;
  constexpr double kLowest = std::numeric_limits<float>::lowest();
  for (int64_t queries : {1, 2, 40}) {
    for (double hidden : {0.0, -std::numeric_limits<double>::infinity(), kLowest}) {
      std::vector<double> mask(queries * kKeys, hidden);
      for (int64_t i = kKeys; i < queries * kKeys; ++i)
        mask[i] = i % kKeys < 96 + i / kKeys ? hidden : 1;
      StridedGraph g;
      EXPECT_TRUE(g.check(
          emit(op::Attention{0.5, false},
               {g.dense(f32, {1, queries, 2, 8}), g.dense(f32, {1, kKeys, 2, 8}),
                g.dense(f32, {1, kKeys, 2, 8}),
                g.input(tensor_of(hidden == 0 ? boolean : f32, {1, 1, queries, kKeys}, mask))})));
    }
  }
}

TEST(CpuAttention, TakesABoolMaskThatHidesTheLastKeys) {
  constexpr int64_t kLength = 110;
  for (const int64_t rows : {int64_t{1}, kLength}) {
    std::vector<double> mask(rows * kLength);
    for (int64_t i = 0; i < rows * kLength; ++i) {
      mask[i] = i % kLength <= (rows == 1 ? 100 : i / kLength) ? 1 : 0;
    }
    StridedGraph g;
    const Value x = g.dense(f32, {1, kLength, 1, 8});
    EXPECT_TRUE(g.check(emit(op::Attention{0.5, false},
                             {x, x, x, g.input(tensor_of(boolean, {1, 1, rows, kLength}, mask))})));
  }
}

TEST(CpuAttention, NoKeysGiveZeros) {
  for (int64_t queries : {1, 20}) {
    StridedGraph g;
    EXPECT_TRUE(
        g.check(emit(op::Attention{}, {g.dense(f32, {1, queries, 2, 8}), g.dense(f32, {1, 0, 2, 8}),
                                       g.dense(f32, {1, 0, 2, 8})}),
                0));
  }
}

TEST(CpuAttention, ANanStaysInItsQuery) {
  for (int64_t queries : {2, 20}) {
    StridedGraph g;
    const Value q = g.dense(f32, {1, queries, 2, 8});
    g.inputs[0].data<float>()[19] = std::numeric_limits<float>::quiet_NaN();
    EXPECT_TRUE(g.check(
        emit(op::Attention{}, {q, g.dense(f32, {1, 120, 2, 8}), g.dense(f32, {1, 120, 2, 8})})));
  }
}

}  // namespace
}  // namespace fusee::detail::testing
