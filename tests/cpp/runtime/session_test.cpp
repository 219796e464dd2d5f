#include "api/session.h"

#include <gmock/gmock.h>

#include <thread>

#include "fusee/error.h"
#include "ir/text_form.h"
#include "runtime/planning/arena_layout.h"
#include "support/compare.h"

namespace fusee::detail {
namespace {

using testing::agrees;
using ::testing::HasSubstr;
using testing::tensor_of;
using ::testing::ThrowsMessage;

TEST(ArenaLayout, BuffersInUseAtOnceNeverOverlap) {
  std::mt19937 random(1);
  std::vector<Lifetime> buffers;
  int64_t total = 0;
  for (int i = 0; i < 400; ++i) {
    buffers.push_back(
        {static_cast<int64_t>(random() % 5000), i / 2, i / 2 + static_cast<int>(random() % 6)});
    total += buffers.back().bytes;
  }
  const auto [offsets, bytes] = lay_out_arena(buffers);
  EXPECT_LT(bytes, total / 10);
  for (size_t i = 0; i < buffers.size(); ++i) {
    ASSERT_LE(offsets[i] + buffers[i].bytes, bytes);
    for (size_t j = 0; j < i; ++j) {
      ASSERT_TRUE(buffers[j].last < buffers[i].first ||
                  offsets[i] + buffers[i].bytes <= offsets[j] ||
                  offsets[j] + buffers[j].bytes <= offsets[i]);
    }
  }
}

TEST(Session, TakesTheFirstVariantThatFitsAndExplainsAMisfit) {
  const auto variant = [](const char* condition, const char* fn) {
    return Variant{
        parse_graph(cat("symbol n to 8\ncheck ", condition, R"( "it fits" at "m.py:7" in ""
      %x = input() label="x" type=int64[n]
      %y = )",
                        fn, "(%x)\nreturn %y"))};
  };
  const auto session = open_session(
      {{{.variants = {variant("n == 1", "neg"), variant("n % 2 == 0", "abs")}}}}, "cpu", 1);
  const auto call = [&](DType dtype, const Dims& shape) {
    return session->run(std::vector{tensor_of(dtype, shape, std::vector<double>(10, 3))}).at(0);
  };
  EXPECT_TRUE(agrees(call(i64, {1}), tensor_of(i64, {1}, {-3}), 0));
  EXPECT_TRUE(agrees(call(i32, {2}), tensor_of(i64, {2}, {3, 3}), 0));
  const auto refuses = [](const char* text) { return ThrowsMessage<InputError>(HasSubstr(text)); };
  EXPECT_THAT(
      [&] { call(i64, {3}); },
      refuses("x has shape (3,), but the model needs x.shape[0] == 1, so that it fits (m.py:7)"));
  EXPECT_THAT([&] { call(i64, {10}); }, refuses("needs x.shape[0] <= 8"));
  EXPECT_THAT([&] { call(f32, {2}); }, refuses("x has dtype float32"));
  EXPECT_THAT(
      [&] { call(i64, {2, 1}); },
      refuses("x has 2 dimensions, shape (2, 1), but the model was compiled for 1 dimension,"));
  EXPECT_THAT([&] { session->run({}); }, refuses("takes 1 tensors, but 0"));
}

TEST(Session, StateLastsUntilResetAndSurvivesAFailedCall) {
  const Graph graph = parse_graph(R"(%i = input() label="i" type=int64[]
    %total = input() label="total" type=float32[]
    %steps = constant() value=float32[2]{1, 10}
    %step = take(%steps, %i) axis=0 wrap=false
    %next = add(%total, %step)
    return %next, %next)");
  const auto session = open_session(
      {{{.variants = {{graph, {1}}}}}, {{"total", tensor_of(f32, {}, {100})}}}, "cpu", 1);
  const auto call = [](Session& on, double index) {
    return *on.run(std::vector{tensor_of(i64, {}, {index})}).at(0).data<float>();
  };
  EXPECT_EQ(call(*session, 0), 101);
  EXPECT_THROW(call(*session, 2), InputError);
  session->profile(std::vector{tensor_of(i64, {}, {1})});
  EXPECT_EQ(call(*session->fork(), 1), 110);
  EXPECT_EQ(call(*session, 1), 111);
  session->reset();
  EXPECT_EQ(call(*session, 0), 101);
}

TEST(Session, OutputsShareMemoryWithNothing) {
  const Graph graph = parse_graph(R"(%x = input() label="x" type=float32[2]
    %c = constant() value=float32[2]{5, 6}
    %y = neg(%x)
    return %x, %c, %y, %y)");
  for (const char* device : {"cpu", "reference"}) {
    const auto session = open_session({{{.variants = {{graph}}}}}, device, 1);
    const std::vector x = {tensor_of(f32, {2}, {1, 2})};
    for (int round = 0; round < 2; ++round) {
      std::vector<float> firsts;
      for (const Tensor& output : session->run(x))
        firsts.push_back(std::exchange(*output.data<float>(), 0));
      EXPECT_EQ(firsts, (std::vector<float>{1, 5, -1, -1}));
    }
  }
}

TEST(Session, ServesManyThreadsAndMoreSizesThanItKeepsPlansFor) {
  const Graph graph = parse_graph(R"(symbol n
    %x = input() label="x" type=float32[n]
    %y = mul(%x, %x)
    %z = reduce(%y) kind=sum axes=[0]
    return %z)");
  const auto session = open_session({{{.variants = {{graph}}}}}, "cpu", 2);
  const Tensor twos = tensor_of(f32, {1500}, std::vector<double>(1500, 2));
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&] {
      for (int64_t n = 0; n < twos.numel(); ++n) {
        const std::vector x = {Tensor(f32, {n}, {1}, twos.data())};
        ASSERT_EQ(*session->run(x).at(0).data<float>(), 4.0F * n);
      }
    });
  }
}

}  // namespace
}  // namespace fusee::detail
