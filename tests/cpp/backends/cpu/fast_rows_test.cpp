// The ways in which an elementwise step avoids its plain row kernels.

#include <cmath>

#include "support/random_graph.h"

namespace fusee::detail::testing {
namespace {

// Each node reads the one before it, so that all are one group, and others at random.
Value cheap_formula(RandomGraph& g, std::vector<Value> floats) {
  const auto any = [&] { return floats[g.between(0, std::ssize(floats) - 1)]; };
  for (int64_t count = g.between(2, 7); count > 0; --count) {
    Value a = floats.back(), b = any();
    if (g.between(0, 1) == 0) std::swap(a, b);
    constexpr Fn kBinary[] = {Fn::add, Fn::sub, Fn::mul, Fn::div, Fn::max, Fn::min};
    constexpr Fn kUnary[] = {Fn::neg, Fn::abs, Fn::floor, Fn::ceil, Fn::round, Fn::trunc, Fn::sqrt};
    constexpr Fn kTests[] = {Fn::equal, Fn::not_equal, Fn::less, Fn::less_equal};
    constexpr Fn kLogic[] = {Fn::bit_and, Fn::bit_or, Fn::bit_xor};
    const Value test = apply(kTests[g.between(0, 3)], a, b);
    const Value choices[] = {
        apply(kBinary[g.between(0, 5)], a, b), apply(kUnary[g.between(0, 6)], floats.back()),
        select(test, any(), any()),
        select(apply(kLogic[g.between(0, 2)], ~test, convert(b, boolean)), a, b),
        convert(test, f32)};
    floats.push_back(choices[g.between(0, 4)]);
  }
  return floats.back();
}

TEST(CpuRegisterProgram, MatchesOnRandomFormulasOverLongRows) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    RandomGraph g(seed);
    const int64_t columns = seed % 2 == 0 ? g.between(400, 600) : g.between(4000, 4300);
    const Tensor x = g.values({3, columns});
    x.data<float>()[1] = NAN, x.data<float>()[2] = INFINITY, x.data<float>()[3] = 0;
    const Value result =
        cheap_formula(g, {g.input(Dims{}), g.input({3, 1}), g.input({columns}), g.input(x)});
    ASSERT_TRUE(g.check(result)) << "seed " << seed;
  }
}

template <class T>
void expect_near_the_reference(const Graph& graph, const Tensor& x, double tolerance) {
  const Tensor expected = run_on_reference(graph, std::span(&x, 1))[0];
  for (const cpu::Isa isa : usable_isas()) {
    const Tensor actual = run_on_cpu(graph, std::span(&x, 1), isa)[0];
    for (int64_t i = 0; i < x.numel(); ++i) {
      const T ours = actual.data<T>()[i], theirs = expected.data<T>()[i];
      if (ours == theirs || (std::isnan(ours) && std::isnan(theirs))) continue;
      ASSERT_LE(std::abs(ours - theirs),
                tolerance * std::abs(theirs) + std::numeric_limits<T>::denorm_min())
          << name(isa) << " at " << x.data<T>()[i];
    }
  }
}

Tensor spread_over(DType dtype, double least, double most) {
  std::vector<double> values = {0, -0.0, 1, -1, 2, -3, INFINITY, -INFINITY, NAN};
  double size = least;
  while (size < most) {
    values.insert(values.end(), {size, -size});
    size *= 1.003;
  }
  return tensor_of(dtype, {std::ssize(values)}, values);
}

TEST(CpuTabulated, EachResultIsWithinARoundingOfTheDefinition) {
  const Tensor x = spread_over(f32, 1e-4, 80);
  for (const Fn fn : {Fn::lgamma, Fn::digamma, Fn::erfinv, Fn::erfcx, Fn::ndtri, Fn::bessel_j0,
                      Fn::bessel_y1, Fn::bessel_i1e, Fn::bessel_k0e, Fn::airy_ai}) {
    RandomGraph g;
    g.graph.add_output(apply(fn, g.input(x)).id);
    expect_near_the_reference<float>(g.graph, x, 0x1p-23);
  }
}

TEST(CpuRows, ExponentsAreRightOverTheWholeRange) {
  const Tensor floats = spread_over(f32, 1e-44, 3e38);
  for (const bool is_power : {false, true}) {
    RandomGraph g;
    const Value x = g.input(floats);
    g.graph.add_output((is_power ? apply(Fn::pow, 2.0, x) : apply(Fn::logb, x)).id);
    expect_near_the_reference<float>(g.graph, floats, is_power ? 4e-7 : 0);
  }
  const Tensor doubles = spread_over(f64, 1e-18, 1000);
  Graph graph;
  graph.add_output(apply(Fn::exp, input(graph, "x", {f64, to_shape(doubles.shape())})).id);
  expect_near_the_reference<double>(graph, doubles, 0x1p-51);
}

TEST(CpuRows, GivesActivationsOfDoublesToTheirLastBits) {
  const Tensor doubles = spread_over(f64, 1e-18, 1000);
  for (const Fn fn : {Fn::tanh, Fn::sigmoid, Fn::silu}) {
    Graph graph;
    graph.add_output(apply(fn, input(graph, "x", {f64, to_shape(doubles.shape())})).id);
    expect_near_the_reference<double>(graph, doubles, 0x1p-50);
  }
}

TEST(CpuRows, DividesIntegersByOneDivisorExactly) {
  const Tensor x = tensor_of(i64, {9}, {0, 1, 6, 7, -1, -15, 0x1p32 - 1, 0x1p32, 0x1p52 + 5});
  for (const double divisor : {1.0, 2.0, 7.0, -7.0, 0x1p32 - 1, 0x1p32}) {
    Graph graph;
    const Value a = input(graph, "x", {i64, {9}});
    for (const Fn fn : {Fn::div, Fn::floor_div, Fn::fmod, Fn::floor_mod}) {
      graph.add_output(apply(fn, a, divisor).id);
    }
    EXPECT_TRUE(matches_reference(graph, {x}, 0)) << divisor;
  }
}

TEST(CpuRows, ReducesRowsWithNanAtAnyPlace) {
  for (const int64_t n : {8, 16, 21, 75, 128, 300}) {
    RandomGraph g(n);
    const Tensor values = g.values({n + 3, n});
    for (int64_t i = 0; i < n; ++i) values.data<float>()[i * n + i] = NAN;
    const Value x = g.input(values);
    for (const Reduction kind : {Reduction::max, Reduction::min, Reduction::argmin}) {
      g.graph.add_output(reduce(x, kind, {1}).id);
    }
    EXPECT_TRUE(g.check(reduce(x, Reduction::sum, {1}))) << n;
  }
}

TEST(CpuCopy, TurnsAMatrixByAQuarter) {
  RandomGraph g;
  EXPECT_TRUE(g.check(swap_axes(slice(g.input({2, 37, 45}), 2, 44, 45, -1), 1, 2)));
}

}  // namespace
}  // namespace fusee::detail::testing
