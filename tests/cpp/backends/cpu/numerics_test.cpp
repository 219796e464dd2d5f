#include "support/random_graph.h"

namespace fusee::detail::testing {
namespace {

TEST(CpuBlend, MatchesOnAnyAxisAndSkipsNegativeIndices) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    RandomGraph g(seed);
    const Dims shape = {g.between(1, 6), g.between(1, 9), g.between(1, 80)};
    const int axis = static_cast<int>(seed % 3);
    const Tensor indices = Tensor::empty(i64, {g.between(1, 4), g.between(1, 40)});
    for (int64_t& index : std::span(indices.data<int64_t>(), indices.numel())) {
      index = g.between(-1, shape[axis] - 1);
    }
    ASSERT_TRUE(g.check(emit(
        op::Blend{axis}, {g.input(shape), constant(g.graph, indices), g.input(indices.shape())})))
        << "seed " << seed;
  }
}

TEST(CpuFft, MatchesAtEachKindOfLength) {
  for (const int64_t points : {1, 2, 9, 37, 64, 74, 210}) {
    RandomGraph g(points);
    const Value bins = emit(op::Fft{Fourier::from_real, points}, {g.input({19, points})});
    ASSERT_TRUE(g.check(emit(op::Fft{Fourier::to_real, points}, {bins}))) << points << " points";
  }
}

TEST(CpuLinalg, FactorsAndSolvesAsTheReferenceDoes) {
  for (const int64_t n : {1, 7, 20, 70}) {
    RandomGraph g(n);
    // A heavy diagonal makes the matrix positive-definite, and its results well-conditioned.
    const Tensor values = g.values({2, n, n});
    for (int64_t i = 0; i < 2 * n; ++i) values.data<float>()[i * n + i % n] += 5.0F * n;
    const Value a = g.input(values), b = g.input({2, n, 21});
    g.graph.add_output(emit(op::Linalg{Routine::cholesky}, {a}).id);
    g.graph.add_output(emit(op::Linalg{Routine::lu}, {b}).id);
    g.graph.add_output(emit(op::Linalg{Routine::lu}, {slice(a, 1, n - 1, n, -1)}).id);
    ASSERT_TRUE(g.check(emit(op::Linalg{Routine::solve_lower}, {a, b}))) << n << " rows";
  }
}

TEST(CpuBlend, SumsManyTapsOfWideRows) {
  for (const int64_t width : {64, 150}) {
    RandomGraph g(width);
    const Tensor indices = Tensor::empty(i64, {45, 7});
    for (int64_t& index : std::span(indices.data<int64_t>(), indices.numel()))
      index = g.between(-1, 8);
    ASSERT_TRUE(g.check(emit(op::Blend{1}, {g.input({2, 9, width}), constant(g.graph, indices),
                                            g.input(indices.shape())})));
  }
}

TEST(CpuWideSum, TakesCentresThatSeveralSumsShare) {
  for (const Dims& centres : {Dims{2, 1, 1}, Dims{37}, Dims{1}}) {
    RandomGraph g;
    const Value deviation = convert(g.input({2, 140, 37}), f64) - convert(g.input(centres), f64);
    EXPECT_TRUE(g.check(reduce(deviation * deviation, Reduction::sum, {1})));
    EXPECT_EQ(std::ranges::count(cpu_kernels(g.graph, g.inputs, cpu::best_isa()), "wide sum"), 1);
  }
}

TEST(CpuComplex, ConvertsAndConjugates) {
  RandomGraph g;
  const Value z = convert(swap_axes(g.input({5, 12}), 0, 1), c64);
  EXPECT_TRUE(g.check(apply(Fn::conj, emit(op::Fft{Fourier::forward, 5}, {z}))));
}

Value rows_of(Value a, int64_t first, int64_t count) { return slice(a, 1, first, count); }

TEST(CpuLinalg, ReflectsAsTheReferenceDoes) {
  for (const auto& [m, n] : {std::pair{5, 3}, {13, 13}, {90, 37}, {20, 75}}) {
    RandomGraph g(m);
    const int steps = std::min(m, n);
    const Value qr = emit(op::Linalg{Routine::qr}, {g.input({2, m, n})});
    g.graph.add_output(qr.id);
    const Value reflectors = slice(rows_of(qr, 0, m), 2, 0, steps);
    const Value factors = slice(rows_of(qr, m, 1), 2, 0, steps);
    const Value identity =
        convert(apply(Fn::equal, unsqueeze(iota(g.graph, m), 1), iota(g.graph, m)), f32);
    for (const Value c :
         {g.input({2, m, 3}), g.input({2, m, 50}), broadcast(identity, {2, m, m})}) {
      g.graph.add_output(emit(op::Linalg{Routine::reflect}, {reflectors, factors, c}).id);
    }
    EXPECT_TRUE(matches_reference(g.graph, g.inputs, 1e-4)) << m << " by " << n;
  }
}

// Vectors are not unique, so they are compared by their products.
TEST(CpuLinalg, FindsSpectraOfFullAndOfLowRank) {
  for (const auto& [n, rank] : {std::pair{6, 6}, {13, 13}, {70, 70}, {50, 1}, {33, 0}}) {
    for (const Routine routine : {Routine::eigh, Routine::svd}) {
      RandomGraph g(n);
      const Value tall = g.input({2, n, std::max(rank, 1)}) * (rank == 0 ? 0 : 0.1);
      const Value other = routine == Routine::eigh ? tall : g.input({2, n, std::max(rank, 1)});
      const Value a = matmul(tall, swap_axes(other, 1, 2));
      const Value found = emit(op::Linalg{routine}, {a}), values = rows_of(found, 0, 1);
      const Value left = rows_of(found, 1, n);
      const Value right = rows_of(found, routine == Routine::eigh ? 1 : n + 1, n);
      const Value values_alone = rows_of(emit(op::Linalg{routine}, {a * 0x1p-80}), 0, 1) * 0x1p80;
      for (const Value result :
           {values, values_alone, matmul(swap_axes(left, 1, 2) * values, right),
            matmul(left, swap_axes(left, 1, 2)), matmul(right, swap_axes(right, 1, 2))}) {
        g.graph.add_output(result.id);
      }
      EXPECT_TRUE(matches_reference(g.graph, g.inputs, 2e-5)) << n << " rows, rank " << rank;
    }
  }
}

TEST(CpuLinalg, ExponentiatesMatricesThatGrowOrDecay) {
  for (const double shift : {0, 3, -20}) {
    RandomGraph g;
    const Value diagonal =
        convert(apply(Fn::equal, unsqueeze(iota(g.graph, 37), 1), iota(g.graph, 37)), f32);
    const Value a = g.input({2, 37, 37}) * 0.2 + diagonal * shift;
    EXPECT_TRUE(g.check(emit(op::Linalg{Routine::exp}, {a}) * std::exp(-shift))) << shift;
  }
}

TEST(CpuGemv, MatchesForAnyDepthBatchAndLayout) {
  for (const int64_t depth : {0, 1, 13, 70, 20000}) {
    RandomGraph g(depth);
    const Value x = g.input({3, 1, depth, 1});
    g.graph.add_output(matmul(g.input({1, depth}), g.input({depth, 1})).id);
    g.graph.add_output(
        matmul(swap_axes(g.input({depth, 5}), 0, 1), slice(g.input({depth, 2}), 1, 1, 1)).id);
    EXPECT_TRUE(g.check(apply(Fn::max, matmul(g.input({2, 19, depth}), x) + g.input({19, 1}), 0)))
        << depth;
    EXPECT_TRUE(g.ignores_threads());
  }
}

}  // namespace
}  // namespace fusee::detail::testing
