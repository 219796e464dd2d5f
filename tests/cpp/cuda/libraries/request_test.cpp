#include "libraries/request.h"

#include "cuda/gpu_test.h"
#include "cuda/libraries/recording_planner.h"

namespace fusee::detail::cuda {
namespace {

// The request is for a ReLU of two floats, which a copy gets right for zeros and for NaN.
class CudaRequest : public GpuTest {
 protected:
  static constexpr size_t bytes = 8;

  bool plan(const std::vector<Routine>& routines, int64_t input_offset = 0) {
    const Request request{.name = testing::UnitTest::GetInstance()->current_test_info()->name(),
                          .inputs = {{{0, input_offset}, f32, {2}, {1}}},
                          .result = {{1}, f32, {2}, {1}},
                          .has_relu = true};
    return plan_request({planner, gpu()}, request, [&](const Offer& offer) {
      std::ignore = std::ranges::all_of(routines, offer);
    });
  }

  static void copy(const Addresses& at, void* stream) {
    driver().copy_on_device(at.result, at.inputs[0], bytes, stream);
  }
  static void drop_nan(const Addresses& at, void* stream) {
    driver().fill(at.result, 0, bytes, stream);
  }
  static void keep_old_result(const Addresses&, void*) {}
  static void refuse(const Addresses&, void*) { throw LibraryError("Not supported."); }

  RecordingPlanner planner;
};

TEST_P(CudaRequest, IsDeclinedIfEveryRoutineFailsItsTrial) {
  EXPECT_FALSE(plan({{.run = drop_nan}, {.run = keep_old_result}, {.run = refuse}}));
  EXPECT_TRUE(planner.emitted.empty());
}

TEST_P(CudaRequest, TakesTheFirstSoundRoutineAndRemembersIt) {
  const auto through_workspace = [](const Addresses& at, void* stream) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(at.workspace) % 256, 0U);
    copy({at.inputs, at.workspace}, stream);
    copy({{at.workspace}, at.result}, stream);
  };
  ASSERT_TRUE(plan({{.run = drop_nan}, {.workspace_bytes = bytes, .run = through_workspace}}));
  ASSERT_TRUE(plan({}));

  const Tensor tensors[] = {on_gpu({7}), on_gpu({0}), allocate_tensor(u8, {512})};
  std::vector<std::byte*> buffers;
  for (const Tensor& tensor : tensors) buffers.push_back(tensor.data<std::byte>());
  gpu().in_context([&] { planner.emitted.at(1)({buffers.data()}, nullptr); });
  EXPECT_THAT(values_of(tensors[1]), testing::ElementsAre(7));
}

TEST_P(CudaRequest, IsTriedOnAddressesThatAreNoBetterAlignedThanItsOwn) {
  Addresses tried;
  const auto note = [&](const Addresses& at, void* stream) { copy(tried = at, stream); };
  ASSERT_TRUE(plan({{.run = note}}, 12));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tried.inputs.at(0)) % 8, 4U);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tried.result) % 32, 16U);
}

TEST_P(CudaRequest, IsDeclinedForStridesThatCublasCannotTake) {
  const View dense{{0}, f32, {1, 4, 4}, {16, 4, 1}};
  for (const Dims& strides : {Dims{32, 8, 2}, Dims{16, 0, 1}, Dims{16, 2, 1}, Dims{16, -4, 1}}) {
    const View strided{{1}, f32, dense.shape, strides};
    EXPECT_FALSE(plan_cublas_product({planner, gpu()}, strided, dense, dense, {}));
    EXPECT_FALSE(plan_cublas_product({planner, gpu()}, dense, strided, dense, {}));
  }
}

INSTANTIATE_TEST_SUITE_P(Gpus, CudaRequest, testing::ValuesIn(gpu_indices()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CudaRequest);

}  // namespace
}  // namespace fusee::detail::cuda
