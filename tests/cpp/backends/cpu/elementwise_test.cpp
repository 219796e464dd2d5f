#include <cmath>
#include <limits>

#include "backends/cpu/strided_graph.h"
#include "fusee/error.h"

namespace fusee::detail::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr DType kDtypes[] = {boolean, u8, i8, u16, i16, u32, i32, i64, f16, bf16, f32, f64};

std::vector<double> special_values() {
  std::vector<double> values = {kNan};
  for (double v : {0.0,  1e-45,  1e-39,         1e-20,  6e-8,  1e-5,   0.5,      1.0,
                   1.5,  2.0,    2.5,           3.0,    7.0,   8.0,    31.0,     32.0,
                   64.0, 88.7,   88.8,          103.0,  128.0, 255.0,  32768.0,  65520.0,
                   1e7,  0x1p31, 0x1p33 + 1024, 0x1p63, 1e30,  3.4e38, kInfinity}) {
    values.insert(values.end(), {v, -v});
  }
  return values;
}

Tensor vector_of(DType dtype, const std::vector<double>& values) {
  return tensor_of(dtype, {static_cast<int64_t>(values.size())}, values);
}

// Unlike `matches_reference`, holds each element to its own magnitude, in units in the last place.
// An error below `slack` times the first operand passes too.
void expect_accurate(StridedGraph& g, Value y, double ulps, double slack = 0) {
  g.output(y);
  const Tensor expected = run_on_reference(g.graph, g.inputs)[0].dense();
  for (cpu::Isa isa : usable_isas()) {
    const Tensor actual = run_on_cpu(g.graph, g.inputs, isa)[0].dense();
    for (int64_t i = 0; i < expected.numel(); ++i) {
      const double got = actual.data<float>()[i], wanted = expected.data<float>()[i];
      const double x = g.inputs[0].data<float>()[i % g.inputs[0].numel()];
      if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
      const double bound =
          ulps * std::max(std::abs(wanted) * 0x1p-23, 0x1p-149) + slack * std::abs(x);
      if (std::isfinite(wanted) && std::abs(got - wanted) <= bound) continue;
      FAIL() << op_name(y.node().op) << '(' << x << ") is " << got << ", not " << wanted
             << ", in element " << i << " on " << name(isa);
    }
  }
}

TEST(CpuElementwise, FloatFunctionsAreAccurateOverTheWholeRange) {
  std::vector<double> values = special_values();
  for (int i = 0; i < 2807; ++i) {  // up to 3e38
    const double v = 1e-44 * std::pow(1.07, i);
    values.insert(values.end(), {v, -v});
  }
  for (int i = -6000; i < 6000; ++i) values.push_back(i * 0.00173);
  for (int i = 1; i < 6000; i += 7) values.push_back(i * std::acos(0.0));
  for (Fn fn : {Fn::exp, Fn::expm1, Fn::log, Fn::log1p, Fn::log2, Fn::log10, Fn::sin, Fn::cos,
                Fn::atan, Fn::tanh, Fn::erf, Fn::sqrt, Fn::floor, Fn::ceil, Fn::round, Fn::trunc}) {
    StridedGraph g;
    expect_accurate(g, apply(fn, g.input(vector_of(f32, values))), 3,
                    fn == Fn::sin || fn == Fn::cos ? 1e-17 : 0);
  }
  for (Fn fn : {Fn::tan, Fn::asin, Fn::acos, Fn::sinh, Fn::cosh, Fn::asinh, Fn::acosh, Fn::atanh}) {
    StridedGraph g;
    expect_accurate(g, apply(fn, g.input(vector_of(f32, values))), 4);
  }
  // In their negative tails these are as accurate as their usual formulas in float32.
  for (Fn fn : {Fn::sigmoid, Fn::silu, Fn::gelu, Fn::gelu_tanh}) {
    StridedGraph g;
    expect_accurate(g, apply(fn, g.input(vector_of(f32, values))), 3,
                    fn == Fn::sigmoid || fn == Fn::silu ? 1e-38 : 6e-8);
  }
}

TEST(CpuElementwise, PowersAreAccurate) {
  std::vector<double> bases = special_values(), exponents = special_values();
  for (int i = -108; i < 108; ++i) bases.push_back(std::pow(1.9, i));
  for (int i = -30; i < 30; ++i) exponents.push_back(i * 0.31);
  StridedGraph g;
  const Value x = g.input(vector_of(f32, bases));
  expect_accurate(g, apply(Fn::pow, x, unsqueeze(g.input(vector_of(f32, exponents)), 1)), 8);
}

TEST(CpuElementwise, EveryFunctionMatchesOnEveryDtype) {
  for (DType dtype : kDtypes) {
    StridedGraph g;
    const std::vector<double> small = {-9, -2.5, -1, -0.25, 1, 2, 3, 5, 8};
    std::vector<double> divisors =
        is_floating(dtype) ? small : std::vector<double>{-128, -9, -1, 1, 2, 7, 8, 31, 33, 64};
    const Value a =
        is_floating(dtype) ? g.dense(dtype, {71}) : g.input(vector_of(dtype, special_values()));
    const Value b = unsqueeze(g.input(vector_of(dtype, divisors)), 1);
    for (int i = 0; i < static_cast<int>(Fn::select); ++i) {
      const auto fn = static_cast<Fn>(i);
      if (!includes(describe(fn).takes, dtype)) continue;
      if (dtype == boolean && (fn == Fn::shift_left || fn == Fn::shift_right)) continue;
      g.output(describe(fn).operands == 1 ? apply(fn, a) : apply(fn, a, b));
    }
    const double tolerance = dtype == bf16  ? 0x1p-7
                             : dtype == f16 ? 0x1p-10
                             : dtype == f32 ? 1e-6
                                            : 1e-14;
    EXPECT_TRUE(g.check(select(g.dense(boolean, {a.size(0).constant().value()}), a, b), tolerance));
  }
}

TEST(CpuElementwise, ComparisonsAndExtremesTreatNanAsTheReferenceDoes) {
  for (DType dtype : {f32, f64, f16}) {
    StridedGraph g;
    const Value a = g.input(vector_of(dtype, special_values()));
    const Value b = unsqueeze(a, 1);
    for (Fn fn : {Fn::equal, Fn::not_equal, Fn::less, Fn::less_equal, Fn::max})
      g.output(apply(fn, a, b));
    EXPECT_TRUE(g.check(apply(Fn::min, b, a), 0));
  }
}

TEST(CpuElementwise, DivisionsAreExactAndAnglesRightAtSpecialValues) {
  std::vector<double> values = special_values();
  for (int i = -20; i < 20; ++i) values.insert(values.end(), {i * 0.1, i * 1234.567});
  StridedGraph exact;
  const Value a = exact.input(vector_of(f32, values));
  for (Fn fn : {Fn::fmod, Fn::floor_mod}) exact.output(apply(fn, a, unsqueeze(a, 1)));
  EXPECT_TRUE(exact.check(apply(Fn::floor_div, a, unsqueeze(a, 1)), 0));
  for (Fn fn : {Fn::atan2, Fn::hypot}) {
    StridedGraph g;
    const Value x = g.input(vector_of(f32, values));
    expect_accurate(g, apply(fn, x, unsqueeze(x, 1)), 4);
  }
}

TEST(CpuElementwise, ConversionsAreExact) {
  for (DType from : kDtypes) {
    StridedGraph g;
    const Value x = g.input(vector_of(from, special_values()));
    for (DType to : kDtypes) g.output(convert(x, to));
    EXPECT_TRUE(g.check(x, 0));
  }
}

TEST(CpuElementwise, RandomProgramsMatchOverAnyStrides) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    StridedGraph g(seed);
    const Dims shape = g.shape(g.between(0, 5));
    std::vector<Value> values = {g.strided(f32, shape)};
    for (int i = g.between(1, 8); i > 0; --i) {
      const Value last = values.back();
      const Value other = g.between(0, 1) == 0
                              ? g.broadcasting(f32, shape)
                              : values[g.between(0, static_cast<int>(values.size()) - 1)];
      const Value choices[] = {
          other - last,
          last * other,
          apply(Fn::max, last, other),
          apply(g.pick({Fn::tanh, Fn::atan, Fn::neg}), last),
          select(g.broadcasting(boolean, shape), last, other),
          convert(convert(last, f64) + convert(g.broadcasting(i64, shape), f64), f32)};
      values.push_back(choices[g.between(0, 5)]);
    }
    ASSERT_TRUE(g.check(values.back())) << "seed " << seed;
  }
}

TEST(CpuElementwise, ManyLiveValuesOutgrowTheStack) {
  StridedGraph g;
  std::vector<Value> powers = {g.dense(f64, {300})};
  for (int i = 0; i < 60; ++i) powers.push_back(apply(Fn::sin, powers.back()));
  Value sum = powers.back();
  for (size_t i = powers.size(); i-- > 0;) sum = sum + powers[i];
  EXPECT_TRUE(g.check(sum, 1e-13));
}

TEST(CpuElementwise, EpiloguesBroadcastOverAnyAxis) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    StridedGraph g(seed);
    const Dims shape = g.shape(3);
    const Value y = matmul(g.dense(f32, {shape[0], shape[1], 5}),
                           constant(g.graph, g.values(f32, {5, shape[2]})));
    const Value gated = apply(Fn::gelu, y * g.broadcasting(f32, shape)) - y;
    ASSERT_TRUE(g.check(select(g.broadcasting(boolean, shape), gated, y))) << "seed " << seed;
  }
}

TEST(CpuElementwise, IdiomsGiveTheBitsOfTheirSeparateFunctions) {
  const auto idioms = [](Value x, Value a, Value b) {
    const Value scaled = x * a;
    return std::array{select(x > 0, x, a * x), select(x > 0, x, x * 0.1),
                      x * apply(Fn::min, apply(Fn::max, x + 3, 0), 6) / 6, (b + scaled) - scaled};
  };
  for (int which = 0; which < 4; ++which) {
    for (const int64_t columns : {3, 12, 16, 23, 70}) {
      StridedGraph g;
      const Value x = g.dense(f32, {150, columns});
      g.output(idioms(x, g.dense(f32, {columns}), g.dense(f32, {columns}))[which]);
      const Value special = g.input(vector_of(f32, special_values()));
      EXPECT_TRUE(g.check(idioms(special, special, special)[which], 0)) << which << ", " << columns;
    }
  }
}

TEST(CpuElementwise, IntegerDivisionByZeroIsRefused) {
  for (DType dtype : {u8, i32, i64}) {
    StridedGraph g;
    g.output(apply(Fn::floor_div, g.dense(dtype, {2}), g.input(vector_of(dtype, {3, 0}))));
    EXPECT_THROW(run_on_cpu(g.graph, g.inputs, cpu::best_isa()), InputError);
  }
}

}  // namespace
}  // namespace fusee::detail::testing
