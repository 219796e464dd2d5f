// Each graph is built, compiled, saved, loaded, run and destroyed on a stack that any recursion
// over its nodes would overflow.

#include <gmock/gmock.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "fusee/model.h"
#include "fusee/operators.h"

namespace fusee {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// On 256 KiB, that leaves less than 64 bytes for each level.
constexpr int depth = 5000;

void on_small_stack(std::function<void()> work) {
  const auto start = [](void* given) -> void* {
    EXPECT_NO_THROW((*static_cast<std::function<void()>*>(given))());
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, size_t{256} << 10), 0);
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

Tensor filled(const Dims& shape, float value) {
  Tensor tensor = Tensor::empty(f32, shape);
  std::fill_n(tensor.data<float>(), tensor.numel(), value);
  return tensor;
}

std::vector<float> elements(const Tensor& tensor) {
  return {tensor.data<float>(), tensor.data<float>() + tensor.numel()};
}

using Body = std::function<Value(Graph&, Value)>;

// What a body makes of two rows of two ones, which has to be the same on each device.
std::vector<float> result_of(const Body& body, const std::string& precision = "exact") {
  std::vector<float> result;
  on_small_stack([&] {
    Graph graph;
    graph.output("y", body(graph, graph.input("x", f32, {"n", 2})));
    EXPECT_THAT(graph.text(), HasSubstr("return"));
    const std::vector<Tensor> inputs = {filled({2, 2}, 1)};
    const Model model = compile(graph, {.threads = 1, .precision = precision});
    result = elements(model.run(inputs)[0]);
    EXPECT_EQ(elements(model.run(inputs)[0]), result);
    EXPECT_THAT(model.explain(), HasSubstr("steps"));
    const std::filesystem::path path = ::testing::TempDir() + std::to_string(getpid()) + ".fusee";
    model.save(path);
    EXPECT_EQ(elements(load(path, {.device = "reference"}).run(inputs)[0]), result);
    std::filesystem::remove(path);
  });
  return result;
}

TEST(LargeGraph, RunsAnElementwiseChain) {
  const auto body = [](Graph&, Value x) {
    for (int i = 0; i < depth; ++i) x = x + 1;
    return x;
  };
  EXPECT_THAT(result_of(body), Each(depth + 1));
}

TEST(LargeGraph, RunsAChainOfViews) {
  const auto body = [](Graph& graph, Value x) {
    x = x * convert(graph.iota(2), f32);
    for (int i = 0; i < depth / 2 + 1; ++i) x = transpose(slice(x, 0, 1, 2, -1), {1, 0});
    return x;
  };
  EXPECT_THAT(result_of(body), ElementsAre(0, 0, 1, 1));  // A quarter turn more than whole turns.
}

TEST(LargeGraph, HoldsManyValuesAtOnce) {
  const auto body = [](Graph&, const Value& x) {
    Values parts;
    for (int i = 0; i < depth; ++i) parts.push_back(x + i);
    return sum(concat(parts, 1), {1}) / 2;
  };
  EXPECT_THAT(result_of(body), Each(::testing::FloatEq(depth * (depth + 1) / 2.0F)));
}

TEST(LargeGraph, FoldsAChainOfScalesIntoAProduct) {
  const auto body = [](Graph& graph, const Value& x) {
    Value y = matmul(x, graph.constant(filled({2, 4100}, 1)));
    for (int i = 0; i < depth; ++i) y = y * -1;
    return y;
  };
  EXPECT_THAT(result_of(body), Each(2));
}

TEST(LargeGraph, ReadsWeightsAllAlongAChainOfArithmetic) {
  const auto body = [](Graph& graph, const Value& x) {
    Value weight = graph.constant(filled({2, 4100}, 1));
    Value total = matmul(x, weight);
    for (int i = 1; i <= 200; ++i) {
      weight = weight + 1;
      if (i % 10 == 0) total = total + matmul(x, weight);
    }
    return total;
  };
  EXPECT_THAT(result_of(body), Each(2 * (21 + 2100)));
  EXPECT_THAT(result_of(body, "bfloat16"), Each(2 * (21 + 2100)));
}

TEST(LargeGraph, ReadsAComputedTableRowByRow) {
  const auto body = [](Graph& graph, Value x) {
    const Value table = convert(graph.iota(10000), f32) * 2;
    for (int i = 0; i < 1000; ++i) x = x + slice(table, 0, i, 1);
    return x;
  };
  EXPECT_THAT(result_of(body), Each(1 + 999 * 1000));
}

TEST(LargeGraph, FillsATensorRowByRow) {
  constexpr int rows = 1000;
  const auto body = [](Graph& graph, const Value& x) {
    Value all = graph.constant(filled({rows, 2}, 0));
    Value row = slice(x, 0, 0, 1);
    for (int i = 0; i < rows; ++i) {
      all = update_slice(all, row, 0, i);
      row = slice(all, 0, i, 1) + 1;
    }
    return sum(all, {0});
  };
  EXPECT_THAT(result_of(body), Each(rows * (rows + 1) / 2));
}

TEST(LargeGraph, KeepsAnUpdatedValueThatIsStillRead) {
  const auto body = [](Graph& graph, const Value& x) {
    const Value counts = convert(graph.iota(4), f32);
    const Value one = slice(reshape(x, {-1}), 0, 0, 1);
    const Value first = update_slice(counts, one * 5, 0, 0);
    const Value second = update_slice(first, one * 6, 0, 1);
    const Value shifted = update_slice(second, slice(second, 0, 0, 3), 0, 1);
    return concat({slice(first, 0, 0, 2), update_slice(shifted, one * 7, 0, 0), shifted}, 0);
  };
  EXPECT_THAT(result_of(body), ElementsAre(5, 1, 7, 5, 6, 2, 5, 5, 6, 2));
}

TEST(LargeGraph, RunsBranchesAndLoopsInSequence) {
  constexpr int rounds = 100;
  const auto body = [](Graph& graph, Value x) {
    Value limit = graph.constant(filled({}, 1));
    for (int i = 0; i < rounds; ++i) {
      limit = limit + 3;
      const auto is_short = [&](const Values& at) { return reduce_max(at[0], {0, 1}) < limit; };
      x = cond(is_short({x}), [&] { return Values{x + 1}; }, [&] { return Values{-x}; })[0];
      x = while_loop({x}, is_short, [](const Values& at) { return Values{at[0] + 1}; })[0];
    }
    return x;
  };
  EXPECT_THAT(result_of(body), Each(1 + 3 * rounds));
}

TEST(LargeGraph, RunsSizesFromDataInSequence) {
  constexpr int rounds = 100;
  const auto body = [](Graph&, Value x) {
    Value earlier = true_positions(x > 0);
    for (int i = 0; i < rounds; ++i) {
      const Value positions = true_positions(x > 0);
      const Value both = concat({earlier, positions}, 0);
      const Value half = slice(both, 0, 0, both.dim(0) / 2) + positions;
      x = x + convert(sum(half, {0}), f32);
      earlier = positions;
    }
    return x;
  };
  EXPECT_THAT(result_of(body), Each(1 + 12 * rounds));
}

TEST(LargeGraph, RefusesASizeThatKeepsGrowing) {
  on_small_stack([] {
    Graph graph;
    const Value x = graph.input("x", f32, {"n"});
    const auto grow = [&] {
      Dim size = x.dim(0);
      for (int i = 0; i < depth; ++i) size = size * 3 / 2;
    };
    EXPECT_THAT(grow, ThrowsMessage<Error>(HasSubstr("size")));
  });
}

}  // namespace
}  // namespace fusee
