#include <cmath>
#include <functional>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/weights/weights.h"
#include "support/random_graph.h"

namespace fusee::detail::testing {
namespace {

TEST(Matmul, CoversEveryRegisterTileAndTail) {
  for (int64_t rows = 1; rows <= 7; ++rows) {
    RandomGraph g(rows);
    for (const int64_t columns : {1, 4, 7, 16, 25, 32, 41, 48, 63, 64, 147}) {
      const int64_t depth = g.between(1, 21);
      const Value product = matmul(g.input({rows, depth}), g.weight({depth, columns}));
      const Value sum = product + g.weight({columns}) + g.input({rows, columns});
      g.graph.add_output(apply(Fn::max, sum, 0).id);
    }
    EXPECT_TRUE(matches_reference(g.graph, g.inputs)) << rows << " rows";
  }
}

TEST(Matmul, TakesOneRowTimesWeightsInAndBeyondTheCache) {
  for (const Dims& size : {Dims{1, 1}, Dims{7, 70}, Dims{66, 129}, Dims{9001, 5}, Dims{515, 530}}) {
    RandomGraph g;
    const Value y = matmul(g.input({1, size[0]}), g.weight(size));
    EXPECT_TRUE(g.check(y + g.weight({size[1]}) + g.input({1, size[1]})));
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(Matmul, FinishesALongSumOnlyOnce) {
  for (const bool packed : {true, false}) {
    RandomGraph g;
    const Value product = matmul(g.input({7, 9001}), g.operand({9001, 19}, packed));
    EXPECT_TRUE(g.check(apply(Fn::max, product + g.weight({19}) + g.input({7, 19}), 0)));
  }
}

TEST(Matmul, PacksATransposedInputBlockByBlock) {
  RandomGraph g;
  EXPECT_TRUE(g.check(matmul(g.input({5, 2100}), transpose(g.input({150, 2100}), {1, 0}))));
}

// A value of the given shape that lies in memory in some other way.
Value strided(RandomGraph& g, Dims shape, bool is_weight) {
  const int rank = static_cast<int>(shape.size());
  const int axis = static_cast<int>(g.between(0, rank - 1));
  const Dims wanted = shape;
  switch (g.between(0, 4)) {
    case 0:
      std::swap(shape[axis], shape.back());
      return swap_axes(g.operand(shape, is_weight), axis, rank - 1);
    case 1:
      shape[axis] = 2 * shape[axis] + 1;
      return slice(g.operand(shape, is_weight), axis, 1, wanted[axis], 2);
    case 2:
      return slice(g.operand(shape, is_weight), axis, shape[axis] - 1, shape[axis], -1);
    case 3:
      shape[axis] = 1;
      return broadcast(g.operand(shape, is_weight), to_shape(wanted));
    default:
      return g.operand(shape, is_weight);
  }
}

TEST(Matmul, TakesAnyStridesAndBroadcastsBatches) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    RandomGraph g(seed);
    const Dims batch{g.between(1, 3), g.between(1, 3)};
    const auto stack = [&](int64_t rows, int64_t columns) {
      Dims shape;
      for (int64_t axis = g.between(0, 2); axis < 2; ++axis) {
        shape.push_back(g.between(0, 2) > 0 ? batch[axis] : 1);
      }
      shape.push_back(rows);
      shape.push_back(columns);
      return shape;
    };
    const int64_t depth = g.between(1, 35);
    const Value a = strided(g, stack(g.between(1, 9), depth), false);
    const Value product = matmul(a, strided(g, stack(depth, g.between(1, 37)), seed % 2 == 0));
    const Dims shape = evaluate(product.shape(), {});
    const Value bias = strided(g, {shape.back()}, false);
    EXPECT_TRUE(g.check(product + bias + strided(g, shape, false))) << "seed " << seed;
  }
}

TEST(Matmul, CoversALongBatchOfTinyMatrices) {
  RandomGraph g;
  EXPECT_TRUE(g.check(matmul(g.input({1003, 3, 3}), g.input({1003, 3, 2}))));
}

TEST(Matmul, AppliesAnyEpilogue) {
  using Epilogue = std::function<Value(RandomGraph&, Value)>;
  const Epilogue epilogues[] = {
      [](auto& g, Value y) { return apply(Fn::gelu, g.weight({37}) + y); },
      [](auto& g, Value y) { return apply(Fn::silu, y) * g.input({2, 30, 37}); },
      [](auto& g, Value y) { return y + g.input({2, 30, 37}) + g.weight({37}); },
      [](auto& g, Value y) { return y + g.weight({30, 37}); },
      [](auto& g, Value y) { return y + g.weight({30, 1}); },
      [](auto&, Value y) { return apply(Fn::min, apply(Fn::max, y, -1), 2); },
      [](auto&, Value y) { return apply(Fn::min, apply(Fn::max, y, 2), -1); },
      [](auto&, Value y) { return apply(Fn::max, apply(Fn::min, y, -1), 2); },
      [](auto&, Value y) { return apply(Fn::max, y, NAN); },
      [](auto&, Value y) { return y + y; },
      [](auto&, Value y) { return apply(Fn::max, y, 0) - y; },
      [](auto& g, Value y) {
        const Value biased = y + g.weight({37});
        return biased * apply(Fn::max, biased, 0);
      },
  };
  for (const Epilogue& epilogue : epilogues) {
    RandomGraph g;
    const Value product = matmul(g.input({2, 30, 9}), g.weight({9, 37}));
    EXPECT_TRUE(g.check(epilogue(g, product))) << "epilogue " << &epilogue - epilogues;
  }
}

TEST(Matmul, ReadsOneValueInSeveralRoles) {
  RandomGraph g;
  const Value x = g.input({19, 19});
  EXPECT_TRUE(g.check((matmul(x, x) + x) * x));
}

TEST(Matmul, LetsNaNThroughAClampAndKeepsItInItsRow) {
  RandomGraph g;
  const Tensor a = g.values({8, 5});
  a.data<float>()[7] = NAN;
  a.data<float>()[21] = INFINITY;
  const Value product = matmul(g.input(a), g.weight({5, 70}));
  EXPECT_TRUE(g.check(apply(Fn::min, apply(Fn::max, product, 0), 6)));
}

TEST(Matmul, TakesEmptyOperands) {
  for (const bool packed : {true, false}) {
    for (const Dims& size : {Dims{3, 0, 5}, Dims{0, 3, 5}, Dims{3, 5, 0}}) {
      RandomGraph g;
      const Value product =
          matmul(g.input({2, size[0], size[1]}), g.operand({size[1], size[2]}, packed));
      EXPECT_TRUE(g.check(product + g.weight({size[2]})));
    }
  }
}

TEST(Matmul, GivesTheSameBitsOnAnyNumberOfThreads) {
  for (const Dims& size : {Dims{1, 1100, 300}, Dims{13, 1100, 70}, Dims{400, 24, 90}}) {
    RandomGraph g;
    const Value product = matmul(g.input({size[0], size[1]}), g.weight({size[1], size[2]}));
    EXPECT_TRUE(g.check(apply(Fn::gelu, product + g.weight({size[2]})), 5));
    EXPECT_TRUE(g.ignores_threads());
  }
}

TEST(Matmul, SharesAnOddNumberOfPanelsBetweenThreads) {
  for (const int64_t columns : {192, 300}) {
    RandomGraph g;
    const Value product = matmul(g.input({7, 1100}), g.weight({1100, columns}));
    EXPECT_TRUE(g.check(product + g.weight({columns}) + g.input({7, columns})));
  }
}

TEST(Matmul, NeedsLittleScratchMemoryHoweverLargeItIs) {
  const cpu::GemmShape shape{.rows = 1 << 20, .columns = 4096, .depth = 4096};
  for (const cpu::Isa isa : usable_isas()) {
    const cpu::Gemm transposed(shape, cpu::strided_rows({1, 1 << 20}),
                               cpu::float32_kernel(isa, shape.rows, shape.depth), 1);
    EXPECT_LT(transposed.scratch_words(), 4 << 20);
  }
}

}  // namespace
}  // namespace fusee::detail::testing
