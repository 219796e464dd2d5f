// Whether cuDNN has an engine that Fusee accepts. A request that it declines would only be slow, so
// no test of results would notice. These need a GPU or scripts/plan_cudnn.sh.

#include <cstdlib>

#include "core/text.h"
#include "cuda/gpu_test.h"
#include "cuda/libraries/recording_planner.h"
#include "libraries/libraries.h"

namespace fusee::detail::cuda {
namespace {

using Activation = LibraryEpilogue::Activation;

View dense(DType dtype, const Dims& shape) { return {{0}, dtype, shape, dense_strides(shape)}; }

struct Layer {
  Dims x;
  Dims filters;
  int64_t stride = 1;
  int64_t before = 0;
  int64_t after = before;
};

class CudaCudnn : public GpuTest {
 protected:
  bool convolves(DType dtype, const Layer& layer, bool bias = false, bool residual = false,
                 Activation activation = Activation::none) {
    const size_t axes = layer.x.size() - 2;
    const Window window{Dims::filled(axes, layer.stride), Dims::filled(axes, 1),
                        Dims::filled(axes, layer.before), Dims::filled(axes, layer.after)};
    Dims shape = layer.x;
    shape.back() = layer.filters[0];
    for (size_t axis = 1; axis <= axes; ++axis) {
      const int64_t padded = layer.x[axis] + layer.before + layer.after;
      shape[axis] = (padded - layer.filters[axis]) / layer.stride + 1;
    }
    LibraryEpilogue epilogue{.activation = activation};
    if (bias) epilogue.bias = dense(dtype, {shape.back()});
    if (residual) epilogue.residual = dense(dtype, shape);
    return plan_cudnn_convolution({planner, gpu()}, dense(dtype, layer.x),
                                  dense(dtype, layer.filters), dense(dtype, shape), window,
                                  layer.x.back() / layer.filters.back(), epilogue);
  }

  RecordingPlanner planner;
};

// First, so that nothing else has loaded NVRTC, which cuDNN compiles this with.
TEST_P(CudaCudnn, TakesLargeAttention) {
  for (const DType dtype : {f16, bf16}) {
    const View x = dense(dtype, {4, 1500, 8, 64});
    EXPECT_TRUE(plan_cudnn_attention({planner, gpu()}, x, x, x, x, {0.125})) << cat(dtype);
  }
}

TEST_P(CudaCudnn, TakesEachKindOfConvolution) {
  const Layer layers[] = {
      {{8, 224, 224, 3}, {64, 7, 7, 3}, 2, 3},  // A stem.
      {{8, 224, 224, 3}, {96, 16, 16, 3}, 16},  // Patches.
      {{8, 28, 28, 128}, {128, 3, 3, 128}, 1, 1}, {{8, 28, 28, 128}, {256, 1, 1, 128}, 2},
      {{8, 28, 28, 128}, {128, 3, 3, 4}, 1, 1},    // Groups.
      {{8, 224, 224, 3}, {32, 3, 3, 3}, 2, 0, 1},  // Uneven padding.
      {{2, 3000, 80}, {384, 3, 80}, 1, 1},        {{2, 8, 28, 28, 32}, {32, 3, 3, 3, 32}, 1, 1},
  };
  for (const DType dtype : {f16, bf16, f32, f64}) {
    for (const Layer& layer : layers) {
      EXPECT_TRUE(convolves(dtype, layer)) << cat(dtype, layer.x, " by ", layer.filters);
    }
  }
}

TEST_P(CudaCudnn, TakesABiasAndAResidual) {
  const Layer layer{{8, 28, 28, 128}, {128, 3, 3, 128}, 1, 1};
  for (const DType dtype : {f16, bf16, f32}) {
    EXPECT_TRUE(convolves(dtype, layer, true)) << cat(dtype);
    EXPECT_TRUE(convolves(dtype, layer, true, true)) << cat(dtype);
    EXPECT_TRUE(convolves(dtype, layer, true, false, Activation::relu)) << cat(dtype);
    EXPECT_TRUE(convolves(dtype, layer, true, true, Activation::relu)) << cat(dtype);
  }
}

std::vector<int> gpus_with_libraries() {
  const char* libraries = std::getenv("FUSEE_CUDA_LIBRARIES");
  return libraries != nullptr && std::string_view(libraries) == "none" ? std::vector<int>()
                                                                       : gpu_indices();
}

INSTANTIATE_TEST_SUITE_P(Gpus, CudaCudnn, testing::ValuesIn(gpus_with_libraries()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CudaCudnn);

}  // namespace
}  // namespace fusee::detail::cuda
