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

}  // namespace
}  // namespace fusee::detail::testing
