#include "eval/evaluated.h"

namespace fusee::detail::eval {
namespace {

std::string applied(Fn fn, DType dtype, const Numbers& a, const Numbers& b = {}) {
  std::vector<Tensor> operands = {row(dtype, a)};
  if (!b.empty()) operands.push_back(row(dtype, b));
  return shown(op::Elementwise{fn}, operands);
}

TEST(EvalElementwise, DefinesEveryFunctionForEveryDtypeThatItTakes) {
  for (int f = 0; f <= static_cast<int>(Fn::legendre); ++f) {
    for (int d = 0; d <= static_cast<int>(c128); ++d) {
      const auto fn = static_cast<Fn>(f);
      const auto dtype = static_cast<DType>(d);
      if (!includes(describe(fn).takes, dtype)) continue;
      std::vector<Tensor> operands(describe(fn).operands, row(dtype, {1}));
      if (fn == Fn::select) operands[0] = row(boolean, {1});
      EXPECT_EQ(evaluated(op::Elementwise{fn}, operands).dtype(),
                is_comparison(fn) ? boolean : dtype);
    }
  }
}

TEST(EvalElementwise, FunctionsOfOneFloatHaveTheirKnownValues) {
  const std::pair<Fn, double> at_one_half[] = {
      {Fn::sqrt, 0.707107},  {Fn::exp, 1.648721},   {Fn::expm1, 0.648721},
      {Fn::log, -0.693147},  {Fn::log1p, 0.405465}, {Fn::log2, -1},
      {Fn::log10, -0.30103}, {Fn::sin, 0.479426},   {Fn::cos, 0.877583},
      {Fn::tan, 0.546302},   {Fn::asin, 0.523599},  {Fn::acos, 1.047198},
      {Fn::atan, 0.463648},  {Fn::sinh, 0.521095},  {Fn::cosh, 1.127626},
      {Fn::tanh, 0.462117},  {Fn::asinh, 0.481212}, {Fn::atanh, 0.549306},
      {Fn::erf, 0.5205},     {Fn::erfc, 0.4795},    {Fn::sigmoid, 0.622459},
      {Fn::silu, 0.31123},   {Fn::gelu, 0.345731},  {Fn::gelu_tanh, 0.345714}};
  for (const auto& [fn, expected] : at_one_half) {
    EXPECT_NEAR(std::stod(applied(fn, f32, {0.5})), expected, 1e-6) << describe(fn).name;
  }
  EXPECT_EQ(applied(Fn::round, f16, {0.5, 1.5, 2.5, -0.5}), "0 2 2 -0");
  EXPECT_EQ(applied(Fn::gelu, f64, {inf, -inf}), "inf nan");
}

TEST(EvalElementwise, DividesFloatsAsPyTorchDoes) {
  const Numbers a = {-1, 5, -5, 0, inf, -4, 1};
  const Numbers b = {inf, 0, 3, -2, 2, 2, -inf};
  EXPECT_EQ(applied(Fn::floor_div, f32, a, b), "-1 inf -2 -0 nan -2 -1");
  EXPECT_EQ(applied(Fn::floor_mod, f32, a, b), "inf nan 1 0 nan -0 -inf");
  EXPECT_EQ(applied(Fn::fmod, f32, a, b), "-1 nan -2 0 nan -0 1");
  EXPECT_EQ(applied(Fn::floor_div, f32, {1}, {0.1}), "9");
}

TEST(EvalElementwise, IntegersWrapAndNeverTrap) {
  const Numbers a = {-128, -128, 5, -5};
  const Numbers b = {-1, 7, 8, -1};
  EXPECT_EQ(applied(Fn::floor_div, i8, a, b), "-128 -19 0 5");
  EXPECT_EQ(applied(Fn::floor_mod, i8, a, b), "0 5 5 0");
  EXPECT_EQ(applied(Fn::shift_left, i8, a, b), "0 0 0 0");
  EXPECT_EQ(applied(Fn::shift_right, i8, a, b), "-1 -1 0 -1");
  EXPECT_EQ(applied(Fn::div, i64, {-0x1p63, -7}, {-1, 2}), cat(-0x1p63, " -3"));
  EXPECT_EQ(applied(Fn::fmod, i64, {-0x1p63, -7}, {-1, 2}), "0 -1");
  EXPECT_EQ(applied(Fn::pow, i32, {2, -1, -1, 0, 3}, {-1, -3, -2, 0, 21}), "0 -1 1 1 1870418611");
  EXPECT_EQ(applied(Fn::sub, u8, {1}, {2}), "255");
  EXPECT_EQ(applied(Fn::less, u64, {0x1p63, 1}, {1, 0x1p63}), "0 1");
  EXPECT_EQ(applied(Fn::bit_not, boolean, {0, 1}), "1 0");
  EXPECT_THROW(applied(Fn::floor_mod, u16, {1, 1}, {1, 0}), InputError);
}

TEST(EvalElementwise, MaxAndMinKeepNaN) {
  EXPECT_EQ(applied(Fn::max, f32, {nan, 1, 2, 5, nan}, {1, nan, 3, 4, 0}), "nan nan 3 5 nan");
  EXPECT_EQ(applied(Fn::min, bf16, {nan, 1, 2}, {1, nan, 3}), "nan nan 2");
}

TEST(EvalElementwise, MultipliesAndDividesComplexNumbers) {
  using Number = std::complex<double>;
  const auto result = [](Fn fn, Number a, Number b) {
    return read_element<Number>(
        evaluated(op::Elementwise{fn}, {scalar_tensor(c64, a), scalar_tensor(c64, b)}));
  };
  EXPECT_EQ(result(Fn::mul, {1, 2}, {3, 4}), Number(-5, 10));
  EXPECT_EQ(result(Fn::div, {-5, 10}, {3, 4}), Number(1, 2));
  EXPECT_EQ(result(Fn::div, {-2, 11}, {4, 3}), Number(1, 2));
  EXPECT_EQ(result(Fn::div, {1, 1}, {0, 0}), Number(inf, inf));
  EXPECT_EQ(result(Fn::pow, {1, 2}, {2, 0}), Number(-3, 4));
}

TEST(EvalElementwise, BroadcastsOverRowsLongerThanAChunk) {
  const Tensor wide = evaluated(op::Convert{f32}, {evaluated(op::Iota{1301}, {})});
  const Tensor sum = evaluated(op::Elementwise{Fn::add}, {wide, array(f32, {2, 1}, {0, 1301})});
  ASSERT_EQ(sum.shape(), (Dims{2, 1301}));
  for (int i = 0; i < 2602; ++i) ASSERT_EQ(sum.data<float>()[i], i);
  EXPECT_EQ(shown(op::Elementwise{Fn::select}, {row(boolean, {1, 0}), row(i8, {3}), row(i8, {4})}),
            "3 4");
}

}  // namespace
}  // namespace fusee::detail::eval
