#include <bit>
#include <cmath>

#include "backends/cpu/extensions.h"
#include "eval/conversion.h"
#include "eval/eval.h"
#include "precision/precision.h"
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
      const Setting setting("FUSEE_AMX", amx);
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
  const Value x = g.input({16, 200});
  const Value parts[] = {matmul(x, g.weight({200, 700})), matmul(x, g.weight({200, 650}))};
  finish(g, concat(parts, 1), Precision::bfloat16);
  expect_bfloat16_product(g);
  if (cpu::is_usable(kEmulated)) {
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
      const Setting setting("FUSEE_AMX", amx);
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
    // Merged with a product that may round, it still may not.
    const Value parts[] = {matmul(x, g.weight({128, 70})), matmul(x, own)};
    finish(g, precision == Precision::exact ? parts[1] : concat(parts, 1), precision);
    EXPECT_EQ(product_on(usable_isas().back(), g), "gemm bfloat16");
    EXPECT_TRUE(matches_reference(g.graph, g.inputs));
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

void expect_same_bits_with_amx(const RandomGraph& g, std::string_view kernel) {
  for (const Isa isa : usable_isas()) {
    if (!cpu::extensions(isa).amx_int8) continue;
    EXPECT_EQ(cpu_kernels(g.graph, g.inputs, isa).back(), kernel);
    const Tensor tiled = run_on_cpu(g.graph, g.inputs, isa)[0];
    const Setting off("FUSEE_AMX", "0");
    EXPECT_TRUE(agrees(tiled, run_on_cpu(g.graph, g.inputs, isa)[0], 0)) << name(isa);
  }
}

TEST(Arithmetic, AmxGivesTheSameBitsForInt8) {
  for (const auto& [rows, depth, columns] :
       {std::tuple(16, 32, 260), {17, 70, 120}, {35, 256, 33}, {50, 570, 15}}) {
    RandomGraph g(rows);
    const Tensor x = g.values({rows, depth});
    x.data<float>()[depth] = NAN, x.data<float>()[rows * depth - 1] = INFINITY;
    const Value y = matmul(g.input(x), g.weight({depth, columns}));
    finish(g, y + g.weight({columns}) + g.input({rows, columns}), Precision::int8);
    expect_same_bits_with_amx(g, "gemm int8 amx");
  }
}

TEST(Arithmetic, AmxGivesTheSameBitsForPatchesAndDequantisedBytes) {
  RandomGraph g;
  const op::Conv conv{{{1}, {1}, {1}, {1}}};
  finish(g, emit(conv, {g.input({1, 21, 40}), g.weight({70, 40, 3})}), Precision::int8);
  expect_same_bits_with_amx(g, "conv gemm int8 amx");

  RandomGraph h;
  const auto bytes = [](Value x) { return convert(convert(x * 30, i8), f32); };
  const Value weight = convert(constant(h.graph, eval::converted(h.values({150, 60}), i8)), f32);
  finish(h, matmul((bytes(h.input({19, 150})) - 3) * 0.37, weight), Precision::exact);
  expect_same_bits_with_amx(h, "gemm int8 amx");
}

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

TEST_F(EmulatedArithmetic, AUnitThatMiscalculatesIsNamedAndNotUsed) {
  const Setting faulty("FUSEE_TEST_FAULTY_TILES", "1");
  for (const auto& [precision, kernel] :
       {std::pair(Precision::bfloat16, "gemm bfloat16"), {Precision::int8, "gemm int8 vnni"}}) {
    RandomGraph g;
    finish(g, matmul(g.input({16, 128}), g.weight({128, 70})), precision);
    EXPECT_EQ(product_on(kEmulated, g), cat(kernel, " (amx failed its check)"));
    EXPECT_TRUE(agrees(run_on_cpu(g.graph, g.inputs, kEmulated)[0],
                       run_on_reference(g.graph, g.inputs)[0], 1e-5));
  }
}

}  // namespace
}  // namespace fusee::detail::testing
