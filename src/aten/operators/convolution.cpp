#include "aten/spatial.h"
#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

op::Sliding sliding_of(const Call& call, Value weight) {
  const int axes = weight.rank() - 2;
  op::Sliding sliding{.stride = fixed(per_axis(call["stride"], axes, {1})),
                      .dilation = fixed(per_axis(call["dilation"], axes, {1}))};
  if (!call["padding"].is_text()) {
    sliding.before = sliding.after = per_axis(call["padding"], axes, {0});
    return sliding;
  }
  for (int axis = 0; axis < axes; ++axis) {
    const bool same = call["padding"].text() == "same";
    const Size total = same ? (weight.size(axis + 2) - 1) * sliding.dilation[axis] : 0;
    sliding.before.push_back(floor_div(total, 2));
    sliding.after.push_back(total - sliding.before.back());
  }
  return sliding;
}

Value convolution(const Call& call) {
  if (call.has("transposed") && call["transposed"].flag()) unsupported("a transposed convolution");
  call.ignore({"output_padding", "benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});
  const Value weight = call["weight"].tensor();
  const op::Conv conv{sliding_of(call, weight), call["groups"].integer()};
  return in_channels_last(call.self(), weight.rank() - 2, [&](Value x) {
    const Value result = emit(conv, {widen(x), widen(weight)});
    return convert(call.has("bias") ? result + widen(call["bias"].tensor()) : result, x.dtype());
  });
}

const Family family([](Table& table) {
  table.add("convolution _convolution conv1d conv2d conv3d", convolution);
});

}  // namespace
}  // namespace fusee::detail::aten
