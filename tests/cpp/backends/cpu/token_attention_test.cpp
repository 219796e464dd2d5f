#include "backends/cpu/strided_graph.h"

namespace fusee::detail::testing {
namespace {

TEST(CpuTokenAttention, MatchesOverSizesStridesAndMasks) {
  for (unsigned seed = 0; seed < 45; ++seed) {
    StridedGraph g(seed);
    const int64_t batch = g.between(1, 2), groups = g.between(1, 3);
    const int64_t heads = groups * g.between(1, 3), keys = g.pick({1, 9, 64, 65, 200, 1100});
    const int64_t depth = g.pick({1, 16, 19}), value_depth = g.pick({3, 32, 64, 133});
    std::vector<Value> operands = {g.strided(f32, {batch, 1, heads, depth}),
                                   g.strided(f32, {batch, keys, groups, depth}),
                                   g.strided(f32, {batch, keys, groups, value_depth})};
    if (seed % 3 != 0) {
      operands.push_back(g.broadcasting(seed % 3 == 1 ? boolean : f32, {batch, heads, 1, keys}));
    }
    ASSERT_TRUE(g.check(emit(op::Attention{0.4, false}, operands))) << "seed " << seed;
  }
}

TEST(CpuTokenAttention, SkipsWholePiecesOfMaskedKeys) {
  constexpr int64_t kKeys = 5000;
  std::vector<double> mask(kKeys, 0);
  std::fill(mask.begin() + 700, mask.begin() + 1403, 1);
  StridedGraph g;
  EXPECT_TRUE(g.check(
      emit(op::Attention{0.5, false},
           {g.dense(f32, {1, 1, 2, 8}), g.dense(f32, {1, kKeys, 1, 8}),
            g.dense(f32, {1, kKeys, 1, 8}), g.input(tensor_of(boolean, {1, 1, 1, kKeys}, mask))})));
}

}  // namespace
}  // namespace fusee::detail::testing
