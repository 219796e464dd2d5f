#include <bitset>
#include <random>
#include <thread>

#include "core/text.h"
#include "cuda/gpu_test.h"
#include "run/capture.h"
#include "run/dependencies.h"
#include "run/executable.h"
#include "run/pieces.h"

namespace fusee::detail::cuda {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Kind = Plan::Place::Kind;

// Plans of tasks on `count` integers. Buffer 0 is the input, and buffer 1 the output.
struct Sketch {
  static constexpr int input = 0;
  static constexpr int output = 1;

  explicit Sketch(int64_t elements = 2) : count(elements) {
    plan.buffers = {{Kind::input}, {Kind::output}};
    plan.buffer_bytes = {0, 0};
    plan.outputs = {{i64, {count}}};
  }

  int buffer(int64_t offset, int64_t bytes) {
    plan.buffers.push_back({Kind::arena, offset});
    plan.buffer_bytes.push_back(bytes);
    plan.arena_bytes = std::max(plan.arena_bytes, offset + bytes);
    return static_cast<int>(plan.buffers.size()) - 1;
  }
  int buffer() { return buffer(plan.arena_bytes, count * 16); }

  static KernelPtr kernel(const char* name, const char* parameters, const char* statement) {
    return std::make_shared<Kernel>(Kernel{
        name,
        cat("#include \"base.cuh\"\nextern \"C\" __global__ void ", name, '(', parameters,
            ") {\n  await_earlier_kernels();\n  const int i = blockIdx.x;\n", statement, "\n}\n")});
  }

  void launch(KernelPtr code, decltype(Launch::arguments) arguments, std::vector<int> reads,
              std::vector<int> writes) {
    plan.tasks.push_back({Launch{code, {count, 1, 1}, 1, 0, std::move(arguments)},
                          {.kernel = code->name},
                          std::move(reads),
                          std::move(writes)});
  }

  int add(int a, int b, int sum) {
    static const KernelPtr code =
        kernel("add", "i64* a, i64* b, i64* sum", "sum[i] = a[i] + b[i];");
    launch(code, {Ref{a}, Ref{b}, Ref{sum}}, {a, b}, {sum});
    return sum;
  }

  void check_below(int values, int64_t limit) {
    static const KernelPtr code = kernel("check", "i64* x, i64 limit, Fault* fault",
                                         "if (x[i] >= limit) report(fault, x[i], limit);");
    const FaultSlot slot{static_cast<int>(plan.complaints.size())};
    launch(code, {Ref{values}, limit, slot}, {values}, {});
    plan.complaints.emplace_back([](int64_t value, int64_t bound) {
      throw InputError(cat(value, " is not below ", bound));
    });
  }

  int copy_by_library(int from, int to) {
    const Enqueue work = [from, to, bytes = count * 8](const Frame& frame, void* stream) {
      driver().copy_on_device(frame.at({to}), frame.at({from}), bytes, stream);
    };
    plan.tasks.push_back({work, {}, {from}, {to}});
    return to;
  }

  // 10 x, by two branches, a library's task and a buffer that is used twice.
  Plan ten_times() {
    const int twice = add(input, input, buffer());
    const int four = add(twice, twice, buffer());
    const int three = copy_by_library(add(twice, input, buffer()), buffer());
    const int seven = add(four, three, twice);
    add(seven, three, output);
    return plan;
  }

  int64_t count;
  Plan plan;
};

TEST(CudaDependencies, LetBranchesOverlapAndLeaveOutWhatIsImplied) {
  const Plan plan = Sketch().ten_times();
  EXPECT_THAT(find_dependencies(plan, plan.tasks, 4),
              ElementsAre(IsEmpty(), ElementsAre(0), ElementsAre(0), ElementsAre(2),
                          ElementsAre(3, 1), ElementsAre(4)));
}

TEST(CudaDependencies, OrderEveryPairThatConflicts) {
  constexpr int count = 200;
  std::mt19937 random(1);
  Sketch sketch;
  for (int i = 0; i < 40; ++i) sketch.buffer(random() % 400, 1 + random() % 20);
  const auto any = [&] { return 2 + static_cast<int>(random() % 40); };
  for (int i = 0; i < count; ++i) sketch.add(any(), any(), any());
  const Plan& plan = sketch.plan;
  const auto clobbers = [&](int writer, int other) {
    const int a = plan.tasks[writer].writes[0];
    const Task& task = plan.tasks[other];
    return std::ranges::any_of(
        std::array{task.reads[0], task.reads[1], task.writes[0]}, [&](int b) {
          return plan.buffers[a].where < plan.buffers[b].where + plan.buffer_bytes[b] &&
                 plan.buffers[b].where < plan.buffers[a].where + plan.buffer_bytes[a];
        });
  };
  for (const int branches : {1, 3, count}) {
    const auto dependencies = find_dependencies(plan, plan.tasks, branches);
    std::vector<std::bitset<count>> ancestors(count);
    for (int task = 0; task < count; ++task) {
      for (const int earlier : dependencies[task]) {
        ASSERT_FALSE(ancestors[task][earlier]) << "An implied dependency was kept.";
        ASSERT_TRUE(branches < count || clobbers(task, earlier) || clobbers(earlier, task));
        (ancestors[task] |= ancestors[earlier]).set(earlier);
      }
      for (int earlier = 0; earlier < task; ++earlier) {
        const bool ordered = branches == 1 || clobbers(task, earlier) || clobbers(earlier, task);
        ASSERT_TRUE(!ordered || ancestors[task][earlier]) << earlier << ' ' << task;
      }
    }
  }
}

TEST(CudaPieces, LeaveOutALibrarysTaskOnTheCallersMemory) {
  Sketch sketch;
  sketch.ten_times();
  sketch.copy_by_library(2, Sketch::output);
  EXPECT_THAT(cut_into_pieces(sketch.plan, {}), ElementsAre(Piece{0, 6, true}, Piece{6, 7, false}));
}

TEST(CudaPieces, SettleFaultsAfterTheLastTaskThatCanReport) {
  Sketch sketch;
  sketch.check_below(Sketch::input, 10);
  EXPECT_THAT(cut_into_pieces(sketch.ten_times(), {}),
              ElementsAre(Piece{0, 1, false, true}, Piece{1, 7, true, false}));
}

TEST(CudaExecutable, DescribesButDoesNotRunWithoutAGpu) {
  const auto model = make_executable(nullptr, [](Bindings) { return Sketch().ten_times(); });
  EXPECT_EQ(model->describe({}).steps.size(), 6);
  std::vector<Tensor> outputs;
  EXPECT_THAT([&] { model->run({}, {}, outputs, nullptr); }, throws("cannot run"));
}

class CudaRun : public GpuTest {
 protected:
  // The one symbol is the input's length.
  static std::unique_ptr<Executable> model_of(const std::function<Plan(Sketch)>& draw) {
    return make_executable(&gpu(), [draw](Bindings symbols) { return draw(Sketch(symbols[0])); });
  }

  static Tensor call(const Executable& model, const Tensor& input, PlanReport* profile = nullptr) {
    std::vector<Tensor> outputs;
    model.run({&input, 1}, std::array{input.numel()}, outputs, profile);
    return outputs.at(0);
  }

  static std::unique_ptr<Executable> ten_times() {
    return model_of([](Sketch sketch) { return sketch.ten_times(); });
  }

  static std::unique_ptr<Executable> checked_ten_times() {
    return model_of([](Sketch sketch) {
      sketch.check_below(Sketch::input, 100);
      sketch.check_below(Sketch::input, 50);
      return sketch.ten_times();
    });
  }
};

TEST_P(CudaRun, FollowsTheCallersAddresses) {
  const auto model = ten_times();
  std::vector<Tensor> inputs;
  std::vector<Tensor> results;
  for (int64_t i = 0; i < 6; ++i) {
    results.push_back(call(*model, inputs.emplace_back(on_gpu({i, -i}))));
  }
  for (int64_t i = 0; i < 6; ++i) {
    EXPECT_THAT(values_of(call(*model, inputs[i])), ElementsAre(10 * i, -10 * i));
    EXPECT_THAT(values_of(results[i]), ElementsAre(10 * i, -10 * i));
  }
}

TEST_P(CudaRun, TakesInputsFromTheHostAndMisalignedOnes) {
  const auto model = ten_times();
  EXPECT_THAT(values_of(call(*model, on_host({1, 2}))), ElementsAre(10, 20));
  EXPECT_THAT(values_of(call(*model, view(on_gpu({1, 2, 3}), 1, {2}, {1}))), ElementsAre(20, 30));
}

TEST_P(CudaRun, RunsTheCallersAllocatorInTheCallersContext) {
  static std::vector<cu::Context> seen;
  seen.clear();
  cu::Context callers = nullptr;
  driver().current_context(&callers);
  callers_queue().allocate = [](DType dtype, const Dims& shape, Device device) {
    driver().current_context(&seen.emplace_back());
    return allocate_tensor(dtype, shape, device);
  };
  EXPECT_THAT(values_of(call(*ten_times(), on_host({1, 2}))), ElementsAre(10, 20));
  EXPECT_THAT(seen, ElementsAre(callers, callers));
}

TEST_P(CudaRun, RunsALibraryOnTheCallersMemoryBetweenGraphs) {
  const auto model = model_of([](Sketch sketch) {
    sketch.ten_times();
    const int sum = sketch.copy_by_library(Sketch::output, sketch.buffer());
    for (const int to : {sum, sum, Sketch::output}) sketch.add(sum, Sketch::input, to);
    return sketch.plan;
  });
  std::vector<Tensor> held;
  for (int64_t i = 0; i < 5; ++i) {
    EXPECT_THAT(values_of(held.emplace_back(call(*model, on_gpu({i})))), ElementsAre(13 * i));
  }
}

TEST_P(CudaRun, KeepsEarlierPlansRightAsTheArenaGrows) {
  const auto model = ten_times();
  for (const size_t length : {1, 1, 1, 100, 1, 100, 100, 1}) {
    EXPECT_EQ(values_of(call(*model, on_gpu(std::vector<int64_t>(length, 3)))),
              std::vector<int64_t>(length, 30));
  }
}

TEST_P(CudaRun, PlansAgainForSizesThatWereDropped) {
  int plans = 0;
  const auto model = model_of([&](Sketch sketch) {
    ++plans;
    return sketch.ten_times();
  });
  call(*model, on_gpu({1}));
  call(*model, on_gpu({1}));
  EXPECT_EQ(plans, 1);
  for (int64_t length = 2; length <= 600; ++length) model->describe(std::array{length});
  EXPECT_THAT(values_of(call(*model, on_gpu({2}))), ElementsAre(20));
  EXPECT_EQ(plans, 601);
}

TEST_P(CudaRun, ThrowsForTheEarliestFaultAndThenWorks) {
  const auto model = checked_ten_times();
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT([&] { call(*model, on_gpu({1, 200})); },
                throws<InputError>("200 is not below 100"));
    EXPECT_THAT([&] { call(*model, on_gpu({60, 1})); }, throws<InputError>("60 is not below 50"));
    EXPECT_THAT(values_of(call(*model, on_gpu({1, 2}))), ElementsAre(10, 20));
  }
}

TEST_P(CudaRun, ServesManyThreadsOnStreamsOfTheirOwn) {
  const auto model = ten_times();
  std::vector<std::jthread> threads;
  for (int64_t thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&, thread] {
      callers_queue() = {thread == 0 ? nullptr : new_stream(), allocate_tensor};
      for (int64_t i = 0; i < 20; ++i) {
        EXPECT_THAT(values_of(call(*model, on_host({thread, i}))),
                    ElementsAre(10 * thread, 10 * i));
      }
    });
  }
}

TEST_P(CudaRun, MovesBetweenStreams) {
  const auto model = ten_times();
  const std::array streams = {new_stream(), new_stream(), cu::Stream()};
  std::vector<Tensor> results;
  for (int64_t i = 0; i < 9; ++i) {
    const StreamScope scope(streams[i % 3]);
    results.push_back(call(*model, on_host({i})));
  }
  for (int64_t i = 0; i < 9; ++i) {
    const StreamScope scope(streams[i % 3]);
    EXPECT_THAT(values_of(results[i]), ElementsAre(10 * i));
  }
}

TEST_P(CudaRun, JoinsTheCallersCapture) {
  const auto model = ten_times();
  const Tensor input = on_gpu({1, 2});
  Tensor result;
  Owned<cu::GraphExec> graph;
  {
    Capture capture(gpu().context());
    const StreamScope scope(capture.stream());
    result = call(*model, input);
    EXPECT_THAT([&] { call(*checked_ten_times(), input); }, throws("cannot be captured"));
    EXPECT_THAT([&] { call(*model, on_host({1, 2})); }, throws("cannot be captured"));
    graph = instantiate(capture.finish().get(), gpu().context());
  }
  gpu().copy(on_host({3, 4}), input);
  gpu().in_context([&] { driver().launch_graph(graph.get(), nullptr); });
  EXPECT_THAT(values_of(result), ElementsAre(30, 40));
}

TEST_P(CudaRun, ProfilesEachTaskAndGivesTheRightResult) {
  const auto model = model_of([](Sketch sketch) {
    const int sum = sketch.add(Sketch::input, Sketch::input, sketch.buffer());
    sketch.add(sum, sum, sum);
    sketch.check_below(sum, 10);
    sketch.add(sum, Sketch::input, Sketch::output);
    return sketch.plan;
  });
  PlanReport profile;
  EXPECT_THAT(values_of(call(*model, on_gpu({1, 2}), &profile)), ElementsAre(5, 10));
  EXPECT_EQ(profile.steps.size(), 4);
  for (const StepReport& step : profile.steps) EXPECT_GT(step.seconds, 0);
}

TEST_P(CudaRun, AllowsAKernelTheSharedMemoryThatItAsksFor) {
  const auto model = model_of([](Sketch sketch) {
    sketch.add(Sketch::input, Sketch::input, Sketch::output);
    std::get<Launch>(sketch.plan.tasks[0].work).shared_bytes = gpu().target().shared_bytes;
    return sketch.plan;
  });
  EXPECT_THAT(values_of(call(*model, on_gpu({4}))), ElementsAre(8));
}

TEST_P(CudaRun, NamesTheCallAndTheKernelThatFail) {
  const auto model = model_of([](Sketch sketch) {
    sketch.ten_times();
    if (sketch.count == 1) std::get<Launch>(sketch.plan.tasks[1].work).threads = 5000;
    return sketch.plan;
  });
  EXPECT_THAT([&] { call(*model, on_gpu({1})); }, throws("cuLaunchKernelEx failed for add"));
  EXPECT_THAT(values_of(call(*model, on_gpu({1, 2}))), ElementsAre(10, 20));
}

INSTANTIATE_TEST_SUITE_P(Gpus, CudaRun, testing::ValuesIn(gpu_indices()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CudaRun);

}  // namespace
}  // namespace fusee::detail::cuda
