// Products in pairs, and in 16-bit integers.

#include <cmath>

#include "backends/cpu/gemm/weights/weights.h"
#include "support/random_graph.h"
#include "support/setting.h"

namespace fusee::detail::testing {
namespace {

using cpu::Isa;

// A product of an input with constant weights, and its value in float64.
struct Product {
  Tensor x;
  Tensor w;
  Accuracy accuracy = Accuracy::exact;

  Product(int64_t rows, int64_t depth, int64_t columns) {
    RandomGraph g(rows);
    x = g.values({rows, depth}), w = g.values({depth, columns});
  }

  int64_t rows() const { return x.shape()[0]; }
  int64_t depth() const { return x.shape()[1]; }
  int64_t columns() const { return w.shape()[1]; }
  float& input(int64_t row, int64_t k) const { return x.data<float>()[row * depth() + k]; }
  float& weight(int64_t k, int64_t column) const { return w.data<float>()[k * columns() + column]; }

  // With its rows again and again, until there are enough for pairs.
  Product repeated() const {
    Product more = *this;
    more.x = Tensor::empty(f32, {rows() + cpu::kFewestPairedRows, depth()});
    for (int64_t i = 0; i < more.x.numel(); ++i)
      more.x.data<float>()[i] = x.data<float>()[i % x.numel()];
    return more;
  }

  // Its rows are left open, as they are where the weights serve many sizes.
  Graph graph() const {
    Graph graph;
    const Size count = graph.add_symbol({});
    const Value a = detail::input(graph, "x", {f32, {count, depth()}});
    graph.add_output(emit(op::Matmul{accuracy}, {a, constant(graph, w)}).id);
    return graph;
  }
  Tensor run(Isa isa, int threads = 2) const {
    return run_on_cpu(graph(), std::vector{fenced(x)}, isa, threads)[0];
  }
  std::string kernel(Isa isa) const { return cpu_kernels(graph(), std::vector{x}, isa).back(); }

  // The largest error, as a share of the terms' magnitudes together.
  double error(const Tensor& y) const {
    double largest = 0;
    for (int64_t i = 0; i < y.numel(); ++i) {
      double sum = 0, magnitude = 0;
      const float *a = &input(i / columns(), 0), *b = &weight(0, i % columns());
      for (int64_t k = 0, end = depth(), stride = columns(); k < end; ++k) {
        const double term = double{a[k]} * b[k * stride];
        sum += term, magnitude += term < 0 ? -term : term;
      }
      const double off = std::abs(y.data<float>()[i] - sum);
      if (off != 0) largest = std::isnan(off) ? INFINITY : std::max(largest, off / magnitude);
    }
    return largest;
  }
};

std::vector<Isa> wide_isas() {
  std::vector<Isa> isas = usable_isas();
  std::erase_if(isas, [](Isa isa) { return isa < Isa::avx2; });
  return isas;
}

class Paired : public ::testing::Test {
 protected:
  static void expect_accurate(const Product& product) {
    for (const Isa isa : wide_isas()) {
      const Product many = product.repeated();
      EXPECT_EQ(many.kernel(isa), "gemm paired");
      EXPECT_LT(many.error(many.run(isa)), 0x1p-21) << name(isa);
      EXPECT_LT(product.error(product.run(isa)), 0x1p-21) << name(isa);
    }
  }

  Setting on_any_processor_{"FUSEE_PAIRED", "1"};
};

TEST_F(Paired, CoversEveryRegisterTileAndTail) {
  // Rows that are mostly zeros are multiplied plainly, in strips of their own.
  for (int64_t rows = 1; rows <= 9; ++rows) {
    const Product few(rows, 253 + 19 * rows, 256 + 7 * rows);
    expect_accurate(few);
    for (const bool are_plain : {false, true}) {
      const Product p = few.repeated();
      for (int64_t row = 0; row < p.rows(); ++row) {
        if ((row < rows) != are_plain) continue;
        for (int64_t k = 0; k < p.depth(); ++k) p.input(row, k) *= k % 10 == 0 ? 1 : 0;
      }
      for (const Isa isa : wide_isas()) EXPECT_LT(p.error(p.run(isa)), 0x1p-21) << rows;
    }
  }
  expect_accurate({11, 1300, 257});
}

TEST_F(Paired, TakesAnyEpilogueAndConvolutions) {
  RandomGraph g;
  const Value y = matmul(swap_axes(g.input({700, 29}), 0, 1), g.weight({700, 260}));
  EXPECT_TRUE(
      g.check(apply(Fn::tanh, apply(Fn::max, y + g.weight({260}) + g.input({29, 260}), 0) / 30)));
  const op::Conv conv{{{2, 2}, {1, 1}, {0, 0}, {0, 0}}};
  EXPECT_TRUE(g.check(emit(conv, {g.input({1, 13, 11, 30}), g.weight({256, 30, 3, 3})})));
  for (const Isa isa : wide_isas()) {
    EXPECT_EQ(std::ranges::count(cpu_kernels(g.graph, g.inputs, isa), "conv gemm paired"), 1);
  }
}

TEST_F(Paired, TakesRowsAndColumnsOfAnySize) {
  const Product p(24, 256, 256);
  for (int64_t k = 0; k < p.depth(); ++k) {
    for (int row = 0; row < 24; ++row) p.input(row, k) *= std::ldexp(1.0F, 5 * (row - 12));
    for (int j = 0; j < 256; ++j) p.weight(k, j) *= std::ldexp(1.0F, j < 250 ? j % 31 - 15 : -55);
    p.weight(k, 7) = 0;
  }
  expect_accurate(p);
}

TEST_F(Paired, StaysFiniteWhereThePlainProductDoes) {
  const Product p(6, 256, 256);
  for (int64_t k = 0; k < p.depth(); ++k) {
    for (int row = 0; row < 6; ++row) p.input(row, k) *= 5e37F;
    for (int j = 0; j < 256; ++j) p.weight(k, j) *= 0.01F;
  }
  expect_accurate(p);
}

TEST_F(Paired, TakesLargeInputsThatHaveSmallWeights) {
  for (const int every : {5, 10, 40, 300}) {
    const Product p(6, 256, 256);
    for (int64_t k = 0; k < p.depth(); k += every) {
      for (int row = 0; row < 6; ++row) p.input(row, k) *= 300;
      for (int j = 0; j < 256; ++j) p.weight(k, j) /= 300;
    }
    expect_accurate(p);
  }
}

// The faint weights are a run of a fifth of the depth, or every third one.
TEST_F(Paired, TakesRowsThatMeetOnlyAColumnsFaintWeights) {
  for (const bool is_run : {true, false}) {
    const Product p(6, 384, 256);
    for (int64_t k = 0; k < p.depth(); ++k) {
      const bool is_faint = is_run ? k < 80 : k % 3 == 0;
      for (int row = 0; row < 6; ++row) {
        p.input(row, k) = is_faint ? std::copysign(1.0F, p.input(row, k)) + p.input(row, k) / 9 : 0;
      }
      for (const int j : {40, 41, 100}) {
        float& weight = p.weight(k, j);
        weight = (std::copysign(1.0F, weight) + weight / 50) * (is_faint ? 0.033F : 1);
      }
    }
    expect_accurate(p);
  }
}

TEST_F(Paired, KeepsExactSumsInTheColumnsAndRowsThatHaveThem) {
  const Product p(8, 256, 272);
  for (int64_t k = 0; k < p.depth(); ++k) {
    for (int row = 0; row < 6; ++row) p.input(row, k) = std::round(100 * p.input(row, k));
    p.input(6, k) = 0, p.input(7, k) = k == 9 ? 1 : 0;
    p.weight(k, 40) = 1, p.weight(k, 100) = std::round(30 * p.weight(k, 100));
  }
  expect_accurate(p);
  for (const Isa isa : wide_isas()) {
    const Tensor y = p.repeated().run(isa);
    const auto at = [&](int row, int j) { return y.data<float>()[row * 272 + j]; };
    for (int row = 0; row < 6; ++row) {
      for (const int j : {40, 100}) {
        double sum = 0;
        for (int k = 0; k < 256; ++k) sum += double{p.input(row, k)} * p.weight(k, j);
        EXPECT_EQ(at(row, j), sum);
      }
    }
    for (int j = 0; j < 272; ++j) EXPECT_TRUE(at(6, j) == 0 && at(7, j) == p.weight(9, j)) << j;
  }
}

// Few rows are always multiplied plainly, so they show what that gives.
TEST_F(Paired, MultipliesMasksAndWeightsOfOneSizePlainly) {
  const Product few(3, 256, 256);
  for (int k = 0; k < 256; ++k) {
    few.input(0, k) = few.input(0, k) > 0 ? 1 : 0;
    few.weight(k, 70) = 0.3F, few.weight(k, 170) = k % 2 == 0 ? 0.3F : -0.3F;
  }
  for (const Isa isa : wide_isas()) {
    const Tensor plain = few.run(isa), paired = few.repeated().run(isa);
    int others_that_differ = 0;
    for (int i = 0; i < 3 * 256; ++i) {
      const bool same = plain.data<float>()[i] == paired.data<float>()[i];
      EXPECT_TRUE(same || (i >= 256 && i % 256 != 70 && i % 256 != 170)) << i;
      others_that_differ += same ? 0 : 1;
    }
    EXPECT_GT(others_that_differ, 100);
  }
}

TEST_F(Paired, KeepsNaNAndInfinityAsThePlainProductDoes) {
  const Product p(30, 260, 256);
  p.input(1, 3) = NAN, p.input(4, 259) = INFINITY;
  std::fill_n(&p.input(6, 0), 260, 0);
  p.weight(5, 200) = -INFINITY, p.weight(77, 30) = NAN;
  const Tensor expected = run_on_reference(p.graph(), std::vector{p.x})[0];
  for (const Isa isa : wide_isas()) {
    EXPECT_EQ(p.kernel(isa), "gemm paired");
    EXPECT_TRUE(agrees(p.run(isa), expected, 1e-5));
  }
}

TEST_F(Paired, IsLeftOutForPrunedWeightsAndByTheEnvironment) {
  const Product p(30, 256, 256);
  for (const Isa isa : wide_isas()) {
    EXPECT_EQ(p.kernel(isa), "gemm paired");
    const Setting off("FUSEE_PAIRED", "0");
    EXPECT_EQ(p.kernel(isa), "gemm");
  }
  for (float& weight : std::span(p.w.data<float>(), p.w.numel())) weight *= weight > 0 ? 1 : 0;
  for (const Isa isa : wide_isas()) EXPECT_EQ(p.kernel(isa), "gemm");
}

// Some rows have an outlier, and one panel too, so that both ways of multiplying are mixed.
TEST_F(Paired, GivesARowTheSameBitsWhateverIsBesideIt) {
  for (const Accuracy accuracy : {Accuracy::exact, Accuracy::int16}) {
    Product all(40, 700, 270);
    all.accuracy = accuracy;
    for (const int row : {2, 3, 11, 22}) all.input(row, 30 * row) = 1e6F;
    for (int k = 0; k < 300; ++k) all.weight(k, 90) = 0;
    for (const Isa isa : wide_isas()) {
      const Tensor together = all.run(isa, 1);
      EXPECT_TRUE(agrees(all.run(isa, 5), together, 0));
      for (const auto& [first, rows] : {std::pair(0, 28), {3, 29}, {9, 31}}) {
        const auto part = [first = first, rows = rows](const Tensor& whole) {
          const int64_t width = whole.shape()[1];
          return Tensor(f32, {rows, width}, {width, 1}, whole.data<float>() + first * width);
        };
        Product some = all;
        some.x = part(all.x);
        EXPECT_TRUE(agrees(some.run(isa), part(together), 0)) << name(isa) << ' ' << first;
      }
    }
  }
}

Product int16_product(int64_t rows, int64_t depth, int64_t columns) {
  Product product(rows, depth, columns);
  product.accuracy = Accuracy::int16;
  return product;
}

void expect_close_in_int16(const Product& product) {
  for (const Isa isa : usable_isas()) {
    const bool rounds = cpu::takes_int16(isa, product.depth(), product.columns());
    EXPECT_EQ(product.kernel(isa) == "gemm int16", rounds);
    EXPECT_LT(product.error(product.run(isa)), rounds ? 1e-4 : 0x1p-21) << name(isa);
  }
}

TEST(Int16, CoversEveryRegisterTileAndTail) {
  for (int64_t rows = 1; rows <= 18; ++rows) {
    expect_close_in_int16(int16_product(rows, 45 + 31 * rows, 47 + 5 * rows));
  }
  expect_close_in_int16(int16_product(5, 4500, 50));
}

// Parallel blocks give the largest sum, and one element alone the largest number.
TEST(Int16, NeverOverflows) {
  for (const int used : {1, 2, 7, 8, 9, 64, 256}) {
    const Product p = int16_product(4, 256, 48);
    for (int k = 0; k < 256; ++k) {
      for (int row = 0; row < 4; ++row) p.input(row, k) = k >= used ? 0 : row % 2 == 0 ? 3 : -3;
      for (int j = 0; j < 48; ++j) p.weight(k, j) = k >= used ? 0 : j % 2 == 0 ? 0.7F : -0.7F;
    }
    for (const Isa isa : usable_isas()) EXPECT_LT(p.error(p.run(isa)), 4e-4) << used;
  }
}

TEST(Int16, TakesRowsOfAnySize) {
  const Product p = int16_product(22, 300, 48);
  for (int row = 0; row < 22; ++row) {
    for (int k = 0; k < 300; ++k)
      p.input(row, k) *= row == 0 ? 0 : std::ldexp(1.0F, 9 * (row - 11));
  }
  expect_close_in_int16(p);
}

TEST(Int16, SpoilsOnlyTheRowsThatAreNotFinite) {
  const Product p = int16_product(7, 300, 50);
  p.input(1, 299) = NAN, p.input(4, 0) = -INFINITY;
  for (const Isa isa : usable_isas()) {
    const Tensor y = p.run(isa);
    for (int i = 0; i < 7 * 50; ++i) {
      EXPECT_EQ(std::isfinite(y.data<float>()[i]), i / 50 != 1 && i / 50 != 4);
    }
  }
}

TEST(Int16, TakesConvolutionsAndAnyEpilogue) {
  RandomGraph g;
  const op::Conv conv{{{2, 1}, {1, 2}, {1, 1}, {1, 0}}, 1, Accuracy::int16};
  const Value y = emit(conv, {g.input({2, 7, 9, 35}), g.weight({50, 35, 3, 3})}) + g.weight({50});
  g.graph.add_output(apply(Fn::abs, y + g.input(evaluate(y.shape(), {}))).id);
  EXPECT_TRUE(matches_reference(g.graph, g.inputs, 5e-4));
  for (const Isa isa : usable_isas()) {
    EXPECT_EQ(cpu_kernels(g.graph, g.inputs, isa).back() == "conv gemm int16",
              cpu::takes_int16(isa, 315, 50));
  }
}

}  // namespace
}  // namespace fusee::detail::testing
