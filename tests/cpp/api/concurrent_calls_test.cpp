#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "fusee/fusee.h"

namespace fusee {
namespace {

constexpr int64_t width = 96;

Tensor waves(int64_t rows, float step) {
  std::vector<float> values(rows * width);
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i) * step);
  return make_tensor({rows, width}, values);
}

Model network(int threads) {
  Graph g;
  const Value x = g.input("x", f32, {"n", width});
  const Value hidden =
      gelu(matmul(x, g.constant(waves(width, 0.1F * static_cast<float>(threads)))));
  g.output("y", sum(matmul(softmax(matmul(hidden, transpose(x, {1, 0})), 1), x), {0}));
  return compile(g, {.threads = threads});
}

TEST(ConcurrentCalls, ModelsGiveTheSameBitsUnderLoadAsAlone) {
  struct Call {
    Model model;
    Tensor x;
    std::vector<float> alone;
  };
  std::vector<Call> calls;
  for (const int threads : {0, 1, 3, 6}) {
    const Model model = network(threads);
    for (const int64_t rows : {1, 37, 100}) {
      const Tensor x = waves(rows, 0.7F);
      calls.push_back({model, x, to_vector<float>(model.run({x})[0])});
    }
  }
  std::vector<std::jthread> callers;
  for (size_t caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&, caller] {
      for (size_t i = 0; i < 2 * calls.size(); ++i) {
        const Call& call = calls[(i + caller / 2) % calls.size()];
        ASSERT_EQ(to_vector<float>(call.model.run({call.x})[0]), call.alone);
      }
    });
  }
  // Meanwhile one more is compiled, whose packing shares the pool too.
  EXPECT_EQ(to_vector<float>(network(6).run({calls.back().x})[0]), calls.back().alone);
}

}  // namespace
}  // namespace fusee
