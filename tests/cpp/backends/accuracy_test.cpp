// The rule of docs/architecture.md: an output's error depends on its own inputs alone. A fast path
// joins by adding a line to `paths`.

#include <cmath>

#include "api/session.h"
#include "core/element.h"
#include "eval/conversion.h"
#include "runtime/session.h"
#include "support/compare.h"
#include "support/setting.h"

namespace fusee::detail::testing {
namespace {

using Formula = std::function<Value(Value x, Value w)>;

struct Path {
  std::string name;
  std::string kernel;  // The start of the name of a kernel that runs on ordinary weights.
  Dims x;
  Dims w;  // A constant.
  Formula formula;
  // What an error is a share of. Without it, the formula is a sum of products: this is then its
  // value on magnitudes, and it must be exact for small integers.
  Formula scale = nullptr;
  // Whether weights are added to one another first, so that a small one is rounded like the rest.
  bool mixes_weights = false;
};

// An element, from a normally distributed number and its position in a stack of images.
struct Place {
  int64_t line, pixel, channel;
};
struct Pattern {
  std::string name;
  std::function<double(double random, const Place&)> element;
  bool is_integer = false;
};

bool in_hole(const Place& at) {
  return at.line % 12 >= 3 && at.pixel % 12 >= 2 && at.pixel % 12 < 9;
}
bool is_lone(const Place& at) { return at.line % 7 == 1 && at.pixel % 7 == 1; }

const Pattern data_patterns[] = {
    {"ordinary", [](double x, const Place&) { return x; }},
    {"zeros", [](double x, const Place& at) { return in_hole(at) ? 0 : std::max(x, 0.0); }},
    {"mask", [](double, const Place& at) { return in_hole(at) ? 0 : 1; }, true},
    {"integers", [](double x, const Place&) { return std::round(3 * x); }, true},
    {"one-hot rows", [](double, const Place& at) { return at.channel == at.pixel % 5; }, true},
    {"impulses", [](double, const Place& at) { return is_lone(at) && at.channel == 1; }, true},
    {"huge pixels", [](double x, const Place& at) { return is_lone(at) ? 1e9 : x; }},
    {"huge elements",
     [](double x, const Place& at) { return is_lone(at) && at.channel == 1 ? 1e5 : x; }},
    {"no data", [](double x, const Place& at) { return in_hole(at) ? -9999 : x; }},
    {"faint region", [](double x, const Place& at) { return in_hole(at) ? x * 1e-6 : x; }},
    {"flat", [](double, const Place&) { return 101325.3; }},
    {"large offset", [](double x, const Place&) { return 101325.3 + x / 16; }},
};

// Here a line is a filter and a pixel is a channel, for weights that have those.
const Pattern weight_patterns[] = {
    {"ordinary", [](double w, const Place&) { return w; }},
    {"integers", [](double w, const Place&) { return std::round(2 * w); }, true},
    {"one-hot",
     [](double w, const Place& at) { return at.pixel == at.line && at.channel < 1 ? w : 0; }},
    {"blocks", [](double w, const Place& at) { return at.pixel / 4 == at.line / 4 ? w : 0; }},
    {"pruned", [](double w, const Place&) { return std::abs(w) < 0.7 ? 0 : w; }},
    {"zero taps", [](double w, const Place& at) { return at.channel % 9 >= 4 ? 0 : w; }},
};

Tensor filled(const Dims& shape, int64_t pixels, int64_t channels, const Pattern& pattern) {
  std::mt19937 random(shape.product());
  Tensor values = random_tensor(f32, shape, random);
  for (int64_t i = 0, count = values.numel(); i < count; ++i) {
    const Place at{i / channels / pixels, i / channels % pixels, i % channels};
    values.data<float>()[i] = static_cast<float>(pattern.element(values.data<float>()[i], at));
  }
  return values;
}

Value conv(Value x, Value w, int64_t stride = 1, int64_t groups = 1) {
  const Size pad = floor_div(w.size(2), 2);
  return emit(op::Conv{{{stride, stride}, {1, 1}, {pad, pad}, {pad, pad}}, groups}, {x, w});
}
Value plain_conv(Value x, Value w) { return conv(x, w); }
Value dilated_conv(Value x, Value w) {
  return emit(op::Conv{{{1, 1}, {2, 2}, {2, 2}, {2, 2}}}, {x, w});
}
Value volume_conv(Value x, Value w) {
  return emit(op::Conv{{{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}}}, {x, w});
}
Value depthwise(Value x, Value w) { return conv(x, w, 1, *w.size(0).constant()); }
Value inverted_block(Value x, Value w) {
  const Value pointwise = reshape(w, {32, 32, 1, 1});
  return conv(depthwise(conv(x, pointwise), reshape(slice(w, 1, 0, 9), {32, 1, 3, 3})), pointwise);
}
Value gated_conv(Value x, Value w) {
  return conv(x * apply(Fn::sigmoid, slice(slice(x, 1, 0, 1), 2, 0, 1) * 0 + 0.5), w);
}
Value two_products(Value x, Value w) {
  return concat(std::array{matmul(x, slice(w, 1, 0, 7)), matmul(x, slice(w, 1, 7, 17))}, 2);
}
Value pool(Value x, Reduction kind) {
  return emit(op::Pool{kind, {3, 3}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}}, {x});
}
Value resized(Value x, Value w, int axis) {
  const Value places = iota(*x.graph, w.size(1)) / 2 + unsqueeze(iota(*x.graph, 2), 1);
  return emit(op::Blend{axis}, {x, places, w});
}
// The weights are the queries and keys, and the data are the values.
Value attend(Value x, Value w, int64_t queries, bool causal) {
  const Value keys = reshape(w, {1, w.size(0), 1, w.size(1)});
  return emit(op::Attention{0.0625, causal},
              {slice(keys, 1, 0, queries), keys, reshape(x, {1, w.size(0), 1, x.size(-1)})});
}
Value norm(Value x, Value w, bool centre) {
  return emit(op::Norm{1e-5, centre}, {x, w, broadcast(scalar_like(x, 0), w.shape())});
}
Value spectrum(Value x, Value /*w*/) {
  return convert(emit(op::Fft{Fourier::from_real, x.size(-1)}, {x}), x.dtype());
}

Value variance(Value x, int axis) {
  const Value wide = convert(x, f64), deviation = wide - mean(wide, {axis});
  return convert(mean(deviation * deviation, {axis}), x.dtype());
}

Value absolute(Value x) { return apply(Fn::abs, x); }
Value sum(Value x, int axis) { return reduce(x, Reduction::sum, {axis}); }

// For sums whose weights are not the constant's own elements, and so are never exact.
Path inexact(Path path) {
  path.scale = [formula = path.formula](Value x, Value w) {
    return formula(absolute(x), absolute(w));
  };
  return path;
}
Path winograd(std::string name, std::string kernel, const Dims& x, const Dims& w,
              const Formula& formula = plain_conv) {
  return {std::move(name), std::move(kernel), x, w, formula, nullptr, true};
}
Path attention(std::string name, int64_t queries, bool causal) {
  return {std::move(name),
          "",
          {8, 14, 16},
          {112, 16},
          [=](Value x, Value w) { return attend(x, w, queries, causal); },
          [=](Value x, Value w) { return attend(absolute(x), w, queries, causal); }};
}
// A norm's result has a spread of 1 before its weights, or is all zeros.
Path normalisation(std::string name, std::string kernel, int64_t length, bool centre) {
  return {std::move(name),
          std::move(kernel),
          {5, 9, length},
          {length},
          [=](Value x, Value w) { return norm(x, w, centre); },
          [=](Value x, Value w) {
            const Value unit = absolute(norm(x, w * 0 + 1, centre));
            return (unit + apply(Fn::sqrt, mean(unit * unit, {2}))) * absolute(w);
          }};
}
Path spread(std::string name, int axis) {
  const Formula formula = [=](Value x, Value) { return variance(x, axis); };
  return {std::move(name), "wide sum", {2, 140, 37}, {1}, formula, formula};
}
Path softmax(std::string name, int axis) {
  const Formula formula = [=](Value x, Value) { return emit(op::Softmax{axis}, {x}); };
  return {std::move(name), "softmax",
          {8, 14, 37},     {1},
          formula,         [=](Value x, Value w) { return formula(x, w) + 1e-30; }};
}

const int64_t kFewChannels = cpu::best_isa() > cpu::Isa::avx2 ? 16 : 8;

// clang-format off
const Path paths[] = {
    winograd("Winograd4x4", "winograd 4x4", {1, 15, 14, 32}, {35, 32, 3, 3}),
    winograd("Winograd2x2", "winograd 2x2", {1, 6, 10, 64}, {80, 64, 3, 3}),
    winograd("WinogradOfFewChannels", "winograd", {1, 44, 48, kFewChannels}, {kFewChannels, kFewChannels, 3, 3}),
    winograd("DilatedWinograd", "winograd 4x4", {1, 16, 15, 16}, {32, 16, 3, 3}, dilated_conv),
    winograd("GroupedWinograd", "winograd 4x4", {1, 16, 24, 32}, {32, 16, 3, 3}, [](Value x, Value w) { return conv(x, w, 1, 2); }),
    winograd("VolumeWinograd", "winograd 4x4", {1, 4, 8, 12, 16}, {16, 16, 3, 3, 3}, volume_conv),
    {"StridedConv", "conv gemm", {1, 15, 14, 8}, {70, 8, 3, 3}, [](Value x, Value w) { return conv(x, w, 2); }},
    {"PointwiseConv", "gemm", {1, 15, 14, 24}, {20, 24, 1, 1}, plain_conv},
    {"IndirectConv", "indirect conv", {1, 15, 14, 3}, {20, 3, 3, 3}, plain_conv},
    {"PairedIndirectConv", "indirect conv", {1, 8, 30, 8}, {8, 4, 3, 3}, [](Value x, Value w) { return conv(x, w, 1, 2); }},
    {"DepthwiseConv", "depthwise", {1, 15, 14, 20}, {20, 1, 5, 5}, depthwise},
    {"WideDepthwiseConv", "depthwise", {1, 10, 24, 12}, {12, 1, 9, 9}, depthwise},
    {"InvertedBlock", "", {1, 15, 14, 32}, {32, 32}, inverted_block},
    inexact({"GatedConv", "gemm unpacked", {1, 15, 14, 24}, {20, 24, 1, 1}, gated_conv}),
    {"Product", "gemm", {8, 14, 40}, {40, 24}, matmul},
    {"PairedProduct", "gemm", {4, 7, 256}, {256, 256}, matmul},
    {"RowProduct", "", {1, 1, 40}, {40, 70}, matmul},
    {"UnpackedProduct", "gemm unpacked", {8, 14, 40}, {24, 14}, [](Value x, Value w) { return matmul(w, x); }},
    {"ColumnProduct", "gemv", {8, 40, 1}, {24, 40}, [](Value x, Value w) { return matmul(w, x); }},
    {"MergedProducts", "gemm", {8, 14, 40}, {40, 24}, two_products},
    {"FoldedScale", "gemm", {8, 14, 40}, {40, 24}, [](Value x, Value w) { return (matmul(x, w) + 3) * static_cast<double>(0.1F); }},
    {"OneChannel", "depthwise", {1, 15, 90, 1}, {1, 1, 3, 3}, [](Value x, Value w) { return emit(op::Conv{{{1, 1}, {1, 1}, {1, 1}, {1, 1}}}, {x, w}); }},
    {"SumPool", "", {1, 15, 14, 20}, {1}, [](Value x, Value) { return pool(x, Reduction::sum); }},
    {"RowSum", "reduce", {5, 9, 300}, {1}, [](Value x, Value) { return sum(x, 2); }},
    {"ColumnSum", "reduce", {2, 300, 20}, {1}, [](Value x, Value) { return sum(x, 1); }},
    {"RowScan", "scan", {8, 14, 40}, {1}, [](Value x, Value) { return emit(op::Scan{Reduction::sum, 2}, {x}); }},
    {"ColumnScan", "scan", {8, 14, 40}, {1}, [](Value x, Value) { return emit(op::Scan{Reduction::sum, 1}, {x}); }},
    {"ResizedRows", "blend", {8, 14, 20}, {2, 36}, [](Value x, Value w) { return resized(x, w, 2); }},
    {"ResizedColumns", "blend", {8, 14, 20}, {2, 24}, [](Value x, Value w) { return resized(x, w, 1); }},
    {"Fourier", "", {8, 14, 60}, {1}, spectrum, [](Value x, Value) { return broadcast(sum(absolute(x), 2), {8, 14, 31}); }},
    attention("Attention", 112, false),
    attention("CausalAttention", 112, true),
    attention("TokenAttention", 1, false),
    normalisation("LayerNorm", "layer norm", 77, true),
    normalisation("LongLayerNorm", "layer norm", 8200, true),
    normalisation("RmsNorm", "rms norm", 77, false),
    spread("RowVariance", 2),
    spread("ColumnVariance", 1),
    softmax("RowSoftmax", 2),
    softmax("ColumnSoftmax", 1),
};
// clang-format on

Graph graph_of(const Formula& formula, const Dims& shape, const Tensor& w, DType dtype) {
  Graph graph;
  const Value x = input(graph, "x", {f32, to_shape(shape)});
  graph.add_output(formula(convert(x, dtype), constant(graph, eval::converted(w, dtype))).id);
  return graph;
}

::testing::AssertionResult is_within(const Tensor& actual, const Tensor& exact, const Tensor& scale,
                                     double share) {
  const Tensor got = actual.dense(), wanted = exact.dense(), bounds = scale.dense();
  for (int64_t i = 0, count = got.numel(); i < count; ++i) {
    const double value = wanted.data<double>()[i], bound = bounds.data<double>()[i];
    if (std::abs(got.data<float>()[i] - static_cast<float>(value)) <= share * bound) continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << got.data<float>()[i]
                                         << ", not " << value << ", at a scale of " << bound;
  }
  return ::testing::AssertionSuccess();
}

class AccuracyRule : public ::testing::TestWithParam<size_t> {
 protected:
  const Path& path() const { return paths[GetParam()]; }

  Tensor weights(const Pattern& pattern) const {
    const Dims& shape = path().w;
    const int64_t channels = shape.size() > 1 ? shape[1] : 1;
    return filled(shape, channels, shape.product() / shape[0] / channels, pattern);
  }
  Tensor data(const Pattern& pattern) const {
    const Dims& shape = path().x;
    return filled(shape, shape[shape.size() - 2], shape.back(), pattern);
  }

  void check(const Pattern& of_weights, const Pattern& of_data) const {
    const Path& p = path();
    const Tensor w = weights(of_weights);
    const std::vector x = {data(of_data)};
    const Tensor exact = run_on_reference(graph_of(p.formula, p.x, w, f64), x)[0];
    const Formula magnitude = [&](Value data, Value weights) {
      if (p.scale) return p.scale(data, weights);
      weights = absolute(weights);
      if (p.mixes_weights) {
        const Value usual = mean(weights, axis_range(1, weights.rank()));
        weights = select(weights > 0, apply(Fn::max, weights, usual), weights);
      }
      return p.formula(absolute(data), weights);
    };
    const Tensor scale = run_on_reference(graph_of(magnitude, p.x, w, f64), x)[0];
    const bool counts = !p.scale && of_weights.is_integer && of_data.is_integer;
    const double share = counts ? 0 : 0x1p-18;
    const Graph graph = graph_of(p.formula, p.x, w, f32);
    for (const cpu::Isa isa : usable_isas()) {
      EXPECT_TRUE(is_within(run_on_cpu(graph, x, isa)[0], exact, scale, share)) << name(isa);
    }
    for (const std::string& device : gpus()) {
      Session session(Program{.methods = {{.variants = {{graph}}}}}, *make_backend(device), 2);
      EXPECT_TRUE(is_within(session.run(x)[0], exact, scale, share)) << device;
    }
    const Tensor alone = run_on_cpu(graph, x, cpu::best_isa(), 1)[0];
    EXPECT_TRUE(agrees(run_on_cpu(graph, x, cpu::best_isa(), 5)[0], alone, 0)) << "on 5 threads";
  }

  Setting pairs_on_any_processor_{"FUSEE_PAIRED", "1"};
};

TEST_P(AccuracyRule, DependsOnAnOutputsOwnInputsAlone) {
  const Graph graph = graph_of(path().formula, path().x, weights(weight_patterns[0]), f32);
  const auto kernels = cpu_kernels(graph, std::vector{data(data_patterns[0])}, cpu::best_isa());
  EXPECT_TRUE(std::ranges::any_of(kernels, [&](const std::string& kernel) {
    return kernel.starts_with(path().kernel);
  })) << join(kernels);
  for (const Pattern& of_weights : weight_patterns) {
    for (const Pattern& of_data : data_patterns) {
      SCOPED_TRACE(cat("weights: ", of_weights.name, ", data: ", of_data.name));
      check(of_weights, of_data);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(FastPaths, AccuracyRule, ::testing::Range<size_t>(0, std::size(paths)),
                         [](const auto& info) { return paths[info.param].name; });

}  // namespace
}  // namespace fusee::detail::testing
