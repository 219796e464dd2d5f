#include "precision/selection.h"

#include <gmock/gmock.h>

#include <cmath>

#include "api/handles.h"
#include "backends/cpu/backend.h"
#include "fusee/error.h"
#include "support/random_graph.h"

namespace fusee::detail::testing {
namespace {

using enum Precision;
using ::testing::Each;
using ::testing::HasSubstr;

// The cpu backend with costs of the test's choosing. It counts the programs that it compiles.
struct Priced final : Backend {
  std::string description() const override { return "priced"; }
  std::unique_ptr<Executable> compile(const Graph& graph, int threads,
                                      SharedConstants& shared) const override {
    ++compiled;
    return inner->compile(graph, threads, shared);
  }
  double product_cost(const Graph& /*graph*/, ValueId /*product*/, Bindings /*symbols*/,
                      Accuracy accuracy) const override {
    return costs.contains(accuracy) ? costs.at(accuracy) : 1;
  }

  std::unique_ptr<Backend> inner = cpu::make_backend(cpu::best_isa());
  std::map<Accuracy, double> costs;
  mutable int compiled = 0;
};

Selection select_for_chain(int depth, const Priced& backend, double tolerance) {
  RandomGraph g;
  Value x = g.input({4, 96});
  for (int i = 0; i < depth; ++i) x = x + matmul(x, g.weight({96, 96})) * 0.02;
  g.graph.add_output(x.id);
  const Program program = program_of(g.graph, {});
  Layers layers(program, 1);
  Meter meter(program, {{g.inputs}}, backend, backend, 1);
  return select_fastest(layers, meter, backend, tolerance);
}

TEST(Selection, TakesOnlyWhatTheBackendSaysIsFaster) {
  Priced backend;
  EXPECT_THAT(select_for_chain(3, backend, 0.5).choices, Each(exact));
  backend.costs = {{Accuracy::int8, 0.5}, {Accuracy::bfloat16, 0.3}};
  EXPECT_THAT(select_for_chain(3, backend, 0.5).choices, Each(bfloat16));
  backend.costs = {{Accuracy::int8, 0.5}, {Accuracy::int16, 0.6}};
  EXPECT_THAT(select_for_chain(3, backend, 0.5).choices, Each(int8));
  EXPECT_THAT(select_for_chain(3, backend, 1e-3).choices, Each(int16));
}

TEST(Selection, ADeepModelTakesFewRuns) {
  Priced backend;
  backend.costs = {{Accuracy::int8, 0.5}};
  const Selection selection = select_for_chain(150, backend, 0.03);
  EXPECT_LE(backend.compiled, 25);
  EXPECT_LE(selection.measured.error, 0.015);
  EXPECT_GT(std::ranges::count(selection.choices, int8), 10);
  EXPECT_GT(std::ranges::count(selection.choices, exact), 10);
}

// Its one huge result hides the error of the others, which are all that the model goes on with.
TEST(Selection, ALayerWithAMisleadingOwnErrorHoldsUpNoOther) {
  Priced backend;
  backend.costs = {{Accuracy::int8, 0.5}, {Accuracy::int16, 0.6}};
  RandomGraph g;
  const Tensor weight = g.values({96, 97});
  for (int k = 0; k < 96; ++k) weight.data<float>()[97 * k + 96] = 1e6;
  Value x = slice(matmul(apply(Fn::abs, g.input({4, 96})), constant(g.graph, weight)), 1, 0, 96);
  for (int i = 0; i < 40; ++i) x = x + matmul(x, g.weight({96, 96})) * 0.002;
  g.graph.add_output(x.id);
  const Program program = program_of(g.graph, {});
  Layers layers(program, 1);
  Meter meter(program, {{g.inputs}}, backend, backend, 1);
  const Choices choices = select_fastest(layers, meter, backend, 0.01).choices;
  EXPECT_EQ(choices[0], int16);
  EXPECT_GT(std::ranges::count(choices, int8), 30);
}

TEST(Meter, ACallerCanStopItBetweenRuns) {
  const Priced backend;
  RandomGraph g;
  g.graph.add_output(matmul(g.input({4, 96}), g.weight({96, 96})).id);
  const Program program = program_of(g.graph, {});
  bool stops = false;
  const auto poll = [&] {
    if (stops) throw std::runtime_error("stop");
  };
  Meter meter(program, {{g.inputs}}, backend, backend, 1, {.poll = poll});
  stops = true;
  EXPECT_THROW(meter.measure(program), std::runtime_error);
}

TEST(RelativeError, IsTheLargerOfTheTypicalAndTheLargest) {
  const auto error = [](const std::vector<double>& actual, const std::vector<double>& expected) {
    return relative_error(tensor_of(f32, {std::ssize(actual)}, actual),
                          tensor_of(f32, {std::ssize(expected)}, expected));
  };
  EXPECT_EQ(error({5, 4, 4, 4}, {4, 4, 4, 4}), 0.25);
  EXPECT_EQ(error({5, 1, 1, 1}, {4, 0, 0, 0}), 0.5);
  EXPECT_EQ(error({0, 7, 3}, {NAN, -INFINITY, 4}), 0.25);
  EXPECT_EQ(error({-1e9, 3}, {-1e9, 4}), 0.25);
  EXPECT_EQ(error({0, 0}, {0, 0}), 0);
  EXPECT_EQ(error({}, {}), 0);
  EXPECT_EQ(error({1}, {0}), INFINITY);
  EXPECT_EQ(error({NAN}, {1}), INFINITY);
  EXPECT_EQ(error({1}, {1, 1}), INFINITY);
}

TEST(Options, AToleranceNeedsBatches) {
  RandomGraph random;
  fusee::Graph graph;
  const fusee::Value x = graph.input("x", f32, {4, 128});
  graph.output("y", fusee::matmul(x, graph.constant(random.values({128, 128}))));
  Options options{.tolerance = 0.2};
  EXPECT_THROW(compile(graph, options), InputError);
  options.calibration = {{random.values({4, 128})}, {random.values({5, 128})}};
  EXPECT_THAT([&] { compile(graph, options); },
              ::testing::ThrowsMessage<InputError>(HasSubstr("batch 1")));
  options.calibration.pop_back();
  EXPECT_THAT(compile(graph, options).explain(), HasSubstr("measured on 1 batch"));
}

}  // namespace
}  // namespace fusee::detail::testing
