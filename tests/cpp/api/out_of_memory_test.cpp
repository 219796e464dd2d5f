// Fails each allocation of an operation in turn: once, and then for good.

#include <gmock/gmock.h>
#include <unistd.h>

#include <thread>

#include "api/handles.h"
#include "core/text.h"
#include "format/file.h"
#include "fusee/c_api.h"
#include "fusee/fusee.h"
#include "fusee/paths.h"
#include "support/failing_allocations.h"

namespace fusee::detail {
namespace {

using testing::FailingAllocations;
using ::testing::StartsWith;

constexpr int64_t rows = 48;
constexpr int64_t width = 64;

Tensor ramp(int64_t length) {
  std::vector<float> values(length * width);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 23) / 23;
  return make_tensor({length, width}, values);
}

// It has state, draws random numbers, writes to two arguments and has steps of several tiles.
Program accumulator() {
  fusee::Graph g;
  const auto x = g.input("x", f32, {"n", width});
  const auto up = g.input("up", i64, {});
  const auto down = g.input("down", i64, {});
  const auto total = g.input("total", f32, {width});
  const auto mixed = softmax(matmul(x, g.constant(ramp(width))) + g.random(f32, {width}), 1);
  const auto next = total + sum(mixed, {0});
  g.output("y", next);
  g.output("up", up + 1);
  g.output("down", down - 1);
  g.output("total", next);
  Program program = program_of(Handles::builder(g)->graph, {});
  Method& method = program.methods[0];
  method.signature.parameters.pop_back();
  method.signature.results.children.resize(1);
  method.variants[0].writes = {1, 2, 3};
  program.state = {{"total", make_tensor({width}, std::vector<float>(width))}};
  return program;
}

// All that a call may change. The counters are int32, so that writing them back takes memory.
struct Observed {
  std::array<float, width> y{};
  int32_t up = 0;
  int32_t down = 0;

  bool operator==(const Observed&) const = default;
};

class OutOfMemory : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    if (!FailingAllocations::are_possible()) GTEST_SKIP() << "This build has another malloc.";
    format::save(accumulator(), path_);
    const Model model = opened();
    for (Observed& call : expected_) run(model, call);
  }
  void TearDown() override { std::filesystem::remove(path_); }

  Model opened() const {
    Model model = load(path_, {.threads = 2});
    model.seed(1);
    return model;
  }

  void run(const Model& model, Observed& seen) const {
    const TensorTree results = run_by_path(model, {{"x", x_},
                                                   {"up", Tensor(i32, {}, {}, &seen.up)},
                                                   {"down", Tensor(i32, {}, {}, &seen.down)}});
    std::copy_n(results.begin()->second.data<float>(), width, seen.y.begin());
  }

  fusee_status run(fusee_model* model, Observed& seen) const {
    const fusee_tensor inputs[] = {
        {x_.data(), static_cast<size_t>(x_.bytes()), FUSEE_FLOAT32, 2, {rows, width}},
        {&seen.up, 4, FUSEE_INT32},
        {&seen.down, 4, FUSEE_INT32}};
    fusee_tensor output{seen.y.data(), sizeof seen.y};
    return fusee_run(model, inputs, 3, &output, 1);
  }

  template <class Handle>
  void expect_calls_from(size_t first, const Handle& model) const {
    for (const Observed& expected : std::span(expected_).subspan(first)) {
      Observed seen;
      run(model, seen);
      EXPECT_EQ(seen, expected);
    }
  }

  // Gives whether it succeeded.
  template <class Action>
  static bool attempt(int64_t skipped, Action action) {
    try {
      const FailingAllocations failing(skipped, GetParam());
      action();
      return true;
    } catch (const std::bad_alloc&) {
      SUCCEED();
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), StartsWith("Out of memory"));
    }
    return false;
  }

  // Calls `round` with 0, 1 and so on, until no allocation is left to fail.
  template <class Round>
  static void for_each_allocation(Round round) {
    int64_t skipped = 0;
    do {
      SCOPED_TRACE(skipped);
      round(skipped++);
    } while (FailingAllocations::any_failed() && !HasFailure());
    EXPECT_GT(skipped, 5);
    RecordProperty("allocations", static_cast<int>(skipped - 1));
  }

  std::string path_ = ::testing::TempDir() + cat("fusee_out_of_memory_", getpid(), ".fusee");
  Tensor x_ = ramp(rows);
  std::array<Observed, 2> expected_;
};

TEST_P(OutOfMemory, ACallChangesNothingAndCanBeMadeAgain) {
  for_each_allocation([&](int64_t skipped) {
    const Model model = opened();
    Observed seen;
    bool done = false;
    // A new thread has no scratch yet, so that can fail too.
    std::jthread([&] { done = attempt(skipped, [&] { run(model, seen); }); }).join();
    EXPECT_EQ(seen, done ? expected_[0] : Observed());
    expect_calls_from(done ? 1 : 0, model);
  });
}

TEST_P(OutOfMemory, ACallFromCGivesAStatus) {
  for_each_allocation([&](int64_t skipped) {
    fusee_model* model = nullptr;
    ASSERT_EQ(fusee_load(path_.c_str(), nullptr, 2, &model), FUSEE_OK);
    fusee_seed(model, 1);
    Observed seen;
    const fusee_status status = [&] {
      const FailingAllocations failing(skipped, GetParam());
      return run(model, seen);
    }();
    if (status != FUSEE_OK) {
      EXPECT_EQ(status, FUSEE_ERROR);
      EXPECT_THAT(fusee_error_message(), StartsWith("Out of memory"));
    }
    EXPECT_EQ(seen, status == FUSEE_OK ? expected_[0] : Observed());
    expect_calls_from(status == FUSEE_OK ? 1 : 0, model);
    fusee_free(model);
  });
}

TEST_P(OutOfMemory, LoadingFailsOrGivesAWholeModel) {
  for_each_allocation([&](int64_t skipped) {
    std::optional<Model> model;
    if (attempt(skipped, [&] { model = opened(); })) expect_calls_from(0, *model);
  });
  expect_calls_from(0, opened());
}

INSTANTIATE_TEST_SUITE_P(Failures, OutOfMemory, ::testing::Values(1, INT64_MAX),
                         [](const auto& info) { return info.param == 1 ? "once" : "for_good"; });

}  // namespace
}  // namespace fusee::detail
