#include <bit>
#include <cmath>
#include <csignal>

#include "backends/cpu/machine/extensions.h"
#include "eval/conversion.h"
#include "precision/precision.h"
#include "support/int8_oracle.h"
#include "support/random_graph.h"
#include "support/setting.h"

namespace fusee::detail::testing {
namespace {

using cpu::Isa;

constexpr Isa kEmulated = Isa::avx512_emulated;

void finish(RandomGraph& g, Value result, Precision precision) {
  g.graph.add_output(result.id);
  const Program program{.methods = {{.variants = {{g.graph}}}}};
  g.graph = with_precision(program, precision, 1).methods[0].variants[0].graph;
}

std::string product_on(Isa isa, const RandomGraph& g) {
  for (const std::string& kernel : cpu_kernels(g.graph, g.inputs, isa)) {
    if (kernel.starts_with("gemm")) return kernel;
  }
  return {};
}

std::string emulated_product(Precision precision, int64_t rows) {
  RandomGraph g;
  finish(g, matmul(g.input({rows, 128}), g.weight({128, 70})), precision);
  return product_on(kEmulated, g);
}

// For many rows. A unit has to give what float32 would for a rounded first input, and no less.
void expect_bfloat16_product(const RandomGraph& g) {
  std::vector<Tensor> rounded = g.inputs;
  rounded[0] = eval::converted(eval::converted(g.inputs[0], bf16), f32);
  const Tensor expected[] = {run_on_reference(g.graph, g.inputs)[0],
                             run_on_reference(g.graph, rounded)[0]};
  for (const Isa isa : usable_isas()) {
    for (const char* amx : {"1", "0"}) {
      const Setting settings[] = {{"FUSEE_AMX", amx}, {"FUSEE_BF16", "1"}};
      const cpu::Extensions has = cpu::extensions(isa);
      const bool rounds = has.amx_bf16 || has.avx512_bf16;
      const std::string kernel = product_on(isa, g);
      EXPECT_EQ(kernel, cat("gemm bfloat16", has.amx_bf16 ? " amx" : rounds ? " avx512-bf16" : ""));
      const Tensor actual = run_on_cpu(g.graph, g.inputs, isa, 1)[0];
      EXPECT_TRUE(agrees(actual, expected[rounds ? 1 : 0], 1e-5)) << name(isa) << ' ' << kernel;
      if (!rounds) break;
      EXPECT_TRUE(agrees(run_on_cpu(g.graph, g.inputs, isa, 5)[0], actual, 0)) << kernel;
    }
  }
}

TEST(Arithmetic, Bfloat16UnitsTakeAnySizesAndEpilogue) {
  for (const auto& [rows, depth, columns] : {std::tuple(16, 64, 144),
                                             {17, 1, 8200},
                                             {19, 17, 490},
                                             {33, 97, 85},
                                             {47, 270, 33},
                                             {70, 560, 15}}) {
    RandomGraph g(rows);
    const Value weight =
        rows % 2 == 0 ? g.weight({depth, columns}) : swap_axes(g.weight({columns, depth}), 0, 1);
    const Value y = matmul(slice(g.input({rows, depth + 3}), 1, 3, depth), weight);
    const Value sum = y * g.weight({columns}) + g.weight({columns}) + g.input({rows, columns});
    finish(g, apply(Fn::abs, apply(Fn::max, sum, -1)), Precision::bfloat16);
    expect_bfloat16_product(g);
  }
}

TEST(Arithmetic, TilesThatShareRowsHaveThemRoundedOnce) {
  RandomGraph g;
  const Value x = g.input({16, 2000});
  const Value parts[] = {matmul(x, g.weight({2000, 150})), matmul(x, g.weight({2000, 130}))};
  finish(g, concat(parts, 1), Precision::bfloat16);
  expect_bfloat16_product(g);
  if (cpu::is_usable(kEmulated)) {
    const Setting settings[] = {{"FUSEE_AMX", "1"}, {"FUSEE_BF16", "1"}};
    EXPECT_EQ(cpu_kernels(g.graph, g.inputs, kEmulated)[0], "round bfloat16");
  }
}

// Beside each row lie NaNs, where a kernel that read whole vectors would find them.
TEST(Arithmetic, Bfloat16ThatIsNotFiniteStaysInItsRow) {
  RandomGraph g;
  const Tensor x = g.values({18, 104});
  float* at = x.data<float>();
  for (int row = 0; row < 18; ++row) std::fill_n(at + 104 * row + 101, 3, NAN);
  at[100] = INFINITY, at[104 * 8] = -INFINITY;
  at[104 * 17 + 50] = std::bit_cast<float>(0x7F800001);  // Its high half alone is an infinity.
  finish(g, matmul(slice(g.input(x), 1, 0, 101), g.weight({101, 90})), Precision::bfloat16);
  expect_bfloat16_product(g);
  const Tensor y = run_on_cpu(g.graph, g.inputs, usable_isas().back())[0];
  for (int row = 0; row < 18; ++row) {
    EXPECT_EQ(std::isinf(y.data<float>()[90 * row + 89]), row == 0 || row == 8);
    EXPECT_EQ(std::isnan(y.data<float>()[90 * row + 89]), row == 17);
  }
}

TEST(Arithmetic, OnlyBfloat16UnitsTakeDenormalsForZero) {
  RandomGraph g;
  const Tensor x = tensor_of(f32, {16, 1}, std::vector(16, 0x1p-130));
  const Tensor weight = tensor_of(f32, {1, 8200}, std::vector(8200, 0x1p100));
  finish(g, matmul(g.input(x), constant(g.graph, weight)), Precision::bfloat16);
  for (const Isa isa : usable_isas()) {
    for (const char* amx : {"1", "0"}) {
      const Setting settings[] = {{"FUSEE_AMX", amx}, {"FUSEE_BF16", "1"}};
      EXPECT_EQ(*run_on_cpu(g.graph, g.inputs, isa)[0].data<float>(),
                product_on(isa, g) == "gemm bfloat16" ? 0x1p-30F : 0);
    }
  }
}

TEST(Arithmetic, Float32ActivationsOfAnExactModelAreNeverRounded) {
  for (const Precision precision : {Precision::exact, Precision::bfloat16}) {
    RandomGraph g;
    const Value x = g.input({20, 128});
    const Value own = convert(constant(g.graph, eval::converted(g.values({128, 70}), bf16)), f32);
    g.graph.add_output(matmul(x, own).id);
    // It is not merged with a product that may round.
    finish(g, matmul(x, g.weight({128, 70})), precision);
    const Tensor expected = run_on_reference(g.graph, g.inputs)[0];
    for (const Isa isa : usable_isas()) {
      EXPECT_EQ(product_on(isa, g), "gemm bfloat16");
      EXPECT_TRUE(agrees(run_on_cpu(g.graph, g.inputs, isa)[0], expected, 1e-5)) << name(isa);
    }
  }
}

TEST(Arithmetic, AModelInBfloat16TakesAUnitWithNoOption) {
  RandomGraph g;
  const Value weight = constant(g.graph, eval::converted(g.values({70, 128}), bf16));
  const Value x = convert(g.input({20, 128}), bf16);
  finish(g, matmul(convert(x, f32), convert(swap_axes(weight, 0, 1), f32)), Precision::exact);
  expect_bfloat16_product(g);
  EXPECT_TRUE(matches_reference(g.graph, g.inputs));
}

std::vector<Isa> isas_with_amx() {
  std::vector<Isa> isas = usable_isas();
  std::erase_if(isas, [](Isa isa) { return !cpu::extensions(isa).amx_int8; });
  return isas;
}

Tensor without_rounding(const RandomGraph& g) { return run_on_reference(g.graph, g.inputs)[0]; }

// Whole numbers that a row's step, 1, keeps as they are. Each row spans 254 from a base of its own.
Tensor whole_rows(RandomGraph& g, const Dims& shape) {
  const Tensor x = Tensor::empty(f32, shape);
  const int64_t depth = shape.back();
  for (float *row = x.data<float>(), *end = row + x.numel(); row != end; row += depth) {
    const int64_t base = g.between(-254, 0);
    for (int64_t k = 0; k < depth; ++k) row[k] = static_cast<float>(base + g.between(0, 254));
    row[0] = static_cast<float>(base), row[depth - 1] = static_cast<float>(base + 254);
  }
  return x;
}

Tensor identity(int64_t size) {
  const Tensor ones = Tensor::empty(f32, {size, size});
  for (int64_t i = 0; i < size * size; ++i) ones.data<float>()[i] = i % (size + 1) == 0 ? 1 : 0;
  return ones;
}

void expect_on_amx(const RandomGraph& g, std::string_view kernel, const Tensor& expected) {
  for (const Isa isa : isas_with_amx()) {
    EXPECT_EQ(cpu_kernels(g.graph, g.inputs, isa).back(), kernel);
    const Tensor actual = run_on_cpu(g.graph, g.inputs, isa, 1)[0];
    EXPECT_TRUE(agrees(actual, expected, 1e-5)) << name(isa);
    EXPECT_TRUE(agrees(run_on_cpu(g.graph, g.inputs, isa, 5)[0], actual, 0)) << name(isa);
  }
}

TEST(Arithmetic, RowsOfBytesTakeAnySizesAndEpilogue) {
  for (const auto& [rows, depth, columns] :
       {std::tuple(16, 40, 260), {17, 70, 120}, {35, 256, 33}, {50, 570, 15}, {97, 65, 700}}) {
    RandomGraph g(rows);
    const Value y = matmul(g.input(whole_rows(g, {rows, depth})), g.weight({depth, columns}));
    const Value sum = y * 0.01 + g.weight({columns}) + g.input({rows, columns});
    finish(g, apply(Fn::abs, apply(Fn::max, sum, -1)), Precision::int8);
    expect_on_amx(g, "gemm int8 amx", without_rounding(g));
  }
}

// Outliers in other chunks for each row, some past the 64 that have a bit of their own.
TEST(Arithmetic, OutliersTakeASecondByte) {
  constexpr int kRows = 37, kDepth = 4200;
  RandomGraph g;
  const Tensor x = Tensor::empty(f32, {kRows, kDepth});
  for (int row = 0; row < kRows; ++row) {
    float* at = x.data<float>() + row * kDepth;
    for (int k = 0; k < kDepth; ++k) at[k] = row < 13 ? 0 : static_cast<float>(g.between(-9, 9));
    at[kDepth - 1 - 100 * row] = row % 2 == 0 ? 32000 : -32000;  // This makes the step 1.
    at[7 * row] = static_cast<float>(g.between(-300, 300));
  }
  std::fill_n(x.data<float>() + 20 * kDepth, kDepth, 0);
  finish(g, matmul(g.input(x), g.weight({kDepth, 35})), Precision::int8);
  expect_on_amx(g, "gemm int8 amx", without_rounding(g));
}

// Some runs of rows get an outlier, which no weight reads. One step for the row would make zeros of
// all the rest.
Tensor with_far_outliers(RandomGraph& g, const Dims& shape) {
  const Tensor x = whole_rows(g, shape);
  for (int64_t row = 0; row < x.numel() / shape.back(); ++row) {
    if (row % 40 == 2 || row % 40 > 18) x.data<float>()[row * shape.back() + 5] = 1e9F;
  }
  return x;
}

TEST(Arithmetic, ARowWithAFarOutlierIsRoundedByBlocks) {
  for (const auto& [depth, columns, precision] : {std::tuple(64, 130, Precision::int8),
                                                  {201, 900, Precision::int8},
                                                  {288, 70, Precision::int4}}) {
    RandomGraph g;
    const Tensor x = with_far_outliers(g, {45, depth}), weight = g.values({depth, columns});
    std::fill_n(weight.data<float>() + 5 * columns, columns, 0);
    const Value y = matmul(g.input(x), constant(g.graph, weight)) + g.input({45, columns});
    g.graph.add_output(apply(Fn::abs, y).id);
    finish(g, matmul(y, g.weight({columns, 120})), precision);  // A last product is int8.
    const Tensor of_blocks = run_with_rounded_blocks(g.graph, g.inputs)[0],
                 plain = without_rounding(g);
    for (const Isa isa : isas_with_amx()) {
      EXPECT_TRUE(product_on(isa, g).ends_with(precision == Precision::int8 ? "8 amx" : "4 amx"));
      const Tensor actual = run_on_cpu(g.graph, g.inputs, isa, 1)[0];
      EXPECT_TRUE(agrees(run_on_cpu(g.graph, g.inputs, isa, 5)[0], actual, 0));
      for (int row = 0; row < 45; ++row) {
        const bool far = x.data<float>()[row * depth + 5] == 1e9F;
        if (!far && precision == Precision::int4) continue;  // Its weights are rounded again.
        const auto at = [&](const Tensor& all) {
          return Tensor(f32, {columns}, {1}, all.data<float>() + row * columns, all.owner());
        };
        EXPECT_TRUE(agrees(at(actual), at(far ? of_blocks : plain), 1e-5)) << depth << ' ' << row;
      }
    }
  }
}

TEST(Arithmetic, APatchWithAFarOutlierIsRoundedByBlocks) {
  for (const int64_t filters : {50, 400}) {
    RandomGraph g;
    const Tensor x = g.values({2, 21, 128}), weight = g.values({filters, 128, 3});
    for (int pixel = 0; pixel < 42; ++pixel) x.data<float>()[128 * pixel] = 1e9F;
    for (int i = 0; i < filters; ++i) std::fill_n(weight.data<float>() + 384 * i, 3, 0);
    const op::Conv conv{{{1}, {2}, {1}, {1}}};
    finish(g, emit(conv, {g.input(x), constant(g.graph, weight)}), Precision::int8);
    expect_on_amx(g, "conv gemm int8 amx", run_with_rounded_blocks(g.graph, g.inputs)[0]);
  }
}

// Through an identity matrix, which shows each row as it was rounded.
TEST(Arithmetic, RowsAreRoundedAboutAsFinelyAsBlocksOrMore) {
  constexpr int kRows = 64, kDepth = 256;
  using Shaper = float (*)(float, int);
  for (const Shaper shape : std::initializer_list<Shaper>{
           [](float x, int) { return x; }, [](float x, int) { return std::max(x, 0.0F) * 1e30F; },
           [](float x, int) { return x * x * x * 1e-20F; }, [](float x, int) { return -9 - x; },
           [](float x, int k) { return k == 77 ? 300 * x : x; },
           [](float x, int k) { return k < 32 ? 50 * x : x; }}) {
    RandomGraph g;
    const Tensor x = g.values({kRows, kDepth});
    for (int i = 0; i < kRows * kDepth; ++i)
      x.data<float>()[i] = shape(x.data<float>()[i], i % kDepth);
    finish(g, matmul(g.input(x), constant(g.graph, identity(kDepth))), Precision::int8);
    const auto squared_error = [&](const Tensor& y) {
      double total = 0;
      for (int i = 0; i < kRows * kDepth; ++i) {
        total += std::pow(double{y.data<float>()[i]} - x.data<float>()[i], 2);
      }
      return total;
    };
    const double of_blocks = squared_error(run_with_rounded_blocks(g.graph, g.inputs)[0]);
    for (const Isa isa : isas_with_amx()) {
      EXPECT_LT(squared_error(run_on_cpu(g.graph, g.inputs, isa)[0]), of_blocks);
    }
  }
}

TEST(Arithmetic, ARowOfBytesThatIsNotFiniteSpoilsNoOther) {
  RandomGraph g;
  const Tensor x = whole_rows(g, {20, 100});
  x.data<float>()[105] = NAN, x.data<float>()[1999] = -INFINITY;
  std::fill_n(x.data<float>() + 200, 100, 0);
  finish(g, matmul(g.input(x), g.weight({100, 90})), Precision::int8);
  const Tensor expected = without_rounding(g);
  std::fill_n(expected.data<float>() + 19 * 90, 90, NAN);
  expect_on_amx(g, "gemm int8 amx", expected);
}

TEST(Arithmetic, PatchesAreRoundedAsRows) {
  for (const int64_t filters : {70, 900}) {
    RandomGraph g;
    const Tensor x = Tensor::empty(f32, {2, 5, 4, 32});
    // Every patch spans the same 254.
    for (int i = 0; i < x.numel(); ++i) {
      x.data<float>()[i] = i % 32 == 0   ? -54
                           : i % 32 == 1 ? 200
                                         : static_cast<float>(g.between(-54, 200));
    }
    const op::Conv conv{{{1, 2}, {2, 1}, {1, 0}, {1, 1}}};
    finish(g, emit(conv, {g.input(x), g.weight({filters, 32, 2, 2})}), Precision::int8);
    expect_on_amx(g, "conv gemm int8 amx", without_rounding(g));
  }
}

TEST(Arithmetic, PatchesMayComeFromOnePixelOrFromEveryOther) {
  for (const int64_t taps : {1, 3}) {
    RandomGraph g;
    const int64_t channels = taps == 1 ? 70 : 64;
    const Value x = broadcast(g.input(whole_rows(g, {1, 1, channels})), {1, 41, channels});
    const op::Conv conv{{{2}, {1}, {1}, {0}}};
    finish(g, emit(conv, {x, g.weight({130, channels, taps})}), Precision::int8);
    expect_on_amx(g, "conv gemm int8 amx", without_rounding(g));
  }
}

// Each weight is seen through an identity matrix, whose rows AMX holds exactly.
TEST(Arithmetic, Int4WeightsStayWithinHalfAStepOfInt8) {
  for (const auto& [depth, columns] : {std::pair(96, 210), {128, 150}}) {
    RandomGraph g;
    const Tensor weight = g.values({depth, columns});
    for (int i = 0; i < depth * columns; ++i) {
      weight.data<float>()[i] *=
          i % columns == 3 ? 0 : static_cast<float>(1 + (i / columns / 32 + i % columns) % 5);
    }
    const Value y = matmul(g.input(identity(depth)), constant(g.graph, weight));
    g.graph.add_output(y.id);
    finish(g, matmul(y, g.weight({columns, 60})), Precision::int4);  // A last product is int8.
    const Tensor expected = without_rounding(g);
    for (const Isa isa : isas_with_amx()) {
      EXPECT_EQ(product_on(isa, g), "gemm int4 amx");
      const Tensor actual = run_on_cpu(g.graph, g.inputs, isa, 1)[0];
      EXPECT_TRUE(agrees(run_on_cpu(g.graph, g.inputs, isa, 5)[0], actual, 0));
      for (int column = 0; column < columns; ++column) {
        float largest = 0, error = 0;
        for (int at = column; at < depth * columns; at += columns) {
          largest = std::max(largest, std::abs(expected.data<float>()[at]));
          error = std::max(error, std::abs(actual.data<float>()[at] - expected.data<float>()[at]));
        }
        // The largest weight is at least 7 of the 8 scales that make 127 steps.
        EXPECT_LE(error, 0.52F * largest * 8 / 7 / 127) << column;
      }
    }
  }
}

// As in the int8 files of the first release.
TEST(Arithmetic, AProgramsOwnRoundingOfBlocksIsKept) {
  RandomGraph g;
  const Value weight = convert(constant(g.graph, eval::converted(g.values({150, 60}), i8)), f32);
  EXPECT_TRUE(g.check(matmul(emit(op::RoundBlocks{247}, {g.input({19, 150})}), weight)));
}

#ifdef __linux__
// Linux refuses AMX to a process that has a signal stack too small for its registers.
TEST(ArithmeticDeathTest, ARefusalOfAmxIsNamedAndCostsOnlySpeed) {
  if (!cpu::is_usable(Isa::avx512) || !cpu::extensions(Isa::avx512).amx_int8) {
    GTEST_SKIP() << "This needs AMX.";
  }
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has not asked yet.
  const auto refused = [] {
    static char small[8192];
    const stack_t stack{.ss_sp = small, .ss_size = sizeof small};
    RandomGraph g;
    finish(g, matmul(g.input({16, 128}), g.weight({128, 70})), Precision::int8);
    return sigaltstack(&stack, nullptr) == 0 &&
           product_on(Isa::avx512, g).ends_with("(amx refused by Linux)") &&
           agrees(run_on_cpu(g.graph, g.inputs, Isa::avx512)[0],
                  run_with_rounded_blocks(g.graph, g.inputs)[0], 1e-5);
  };
  EXPECT_EXIT(std::_Exit(refused() ? 0 : 1), ::testing::ExitedWithCode(0), "");
}
#endif

class EmulatedArithmetic : public ::testing::Test {
  void SetUp() override {
    if (!cpu::is_usable(kEmulated)) GTEST_SKIP() << "This needs SIMDe and AVX2.";
  }

  Setting all_[3] = {{"FUSEE_VNNI", "1"}, {"FUSEE_BF16", "1"}, {"FUSEE_AMX", "1"}};
};

TEST_F(EmulatedArithmetic, FollowsTheRowsTheFormatAndTheEnvironment) {
  EXPECT_EQ(emulated_product(Precision::bfloat16, 15), "gemm bfloat16");
  EXPECT_EQ(emulated_product(Precision::bfloat16, 16), "gemm bfloat16 amx");
  EXPECT_EQ(emulated_product(Precision::float16, 16), "gemm float16");
  EXPECT_EQ(emulated_product(Precision::int8, 15), "gemm int8 vnni");
  {
    const Setting off("FUSEE_BF16", "0");
    EXPECT_EQ(emulated_product(Precision::bfloat16, 16), "gemm bfloat16");
    EXPECT_EQ(emulated_product(Precision::int8, 16), "gemm int8 amx");
  }
  const Setting no_amx("FUSEE_AMX", "0");
  EXPECT_EQ(emulated_product(Precision::bfloat16, 16), "gemm bfloat16 avx512-bf16");
  EXPECT_EQ(emulated_product(Precision::int8, 16), "gemm int8 vnni");
  const Setting no_vnni("FUSEE_VNNI", "0");
  EXPECT_EQ(emulated_product(Precision::int8, 16), "gemm int8");
}

}  // namespace
}  // namespace fusee::detail::testing
