#include <limits>

#include "aten/table.h"

namespace fusee::detail::aten {
namespace {

// The parameter of this name as a vector of `length`, or else `otherwise` throughout.
Value parameter(const Call& call, std::string_view name, Value like, const Size& length,
                double otherwise) {
  if (!call.has(name)) return broadcast(scalar_like(like, otherwise), {length});
  return reshape(call[name].as(like.dtype()), {length});
}

Value normalise_last_axes(const Call& call, double epsilon, bool centre) {
  const Value x = call.self();
  const auto axes = static_cast<int>(call["normalized_shape"].list().size());
  const Value rows = flatten(widen(x), x.rank() - axes, x.rank() - 1);
  const Value result =
      emit(op::Norm{epsilon, centre}, {rows, parameter(call, "weight", rows, rows.size(-1), 1),
                                       parameter(call, "bias", rows, rows.size(-1), -0.0)});
  return convert(reshape(result, x.shape()), x.dtype());
}

// A vector with a value for each channel of [N, C, ...], ready to broadcast.
Value per_channel(Value vector, Value x) {
  Shape shape(x.rank() - 1, 1);
  shape[0] = x.size(1);
  return reshape(vector, shape);
}

Value with_channel_parameters(const Call& call, Value x) {
  if (call.has("weight")) x = x * per_channel(call["weight"].as(x.dtype()), x);
  if (call.has("bias")) x = x + per_channel(call["bias"].as(x.dtype()), x);
  return convert(x, call.self().dtype());
}

Value standardise(Value x, const Axes& axes, double epsilon) {
  const Value centred = x - mean(x, axes);
  return centred / apply(Fn::sqrt, mean(centred * centred, axes) + epsilon);
}

Value with_running_statistics(const Call& call) {
  const Value x = widen(call.self());
  const Value variance = call["running_var"].as(x.dtype());
  const Value scale =
      parameter(call, "weight", x, x.size(1), 1) / apply(Fn::sqrt, variance + call["eps"].real());
  const Value shift =
      parameter(call, "bias", x, x.size(1), 0) - call["running_mean"].as(x.dtype()) * scale;
  return convert(x * per_channel(scale, x) + per_channel(shift, x), call.self().dtype());
}

// Running statistics move toward those of this call, with the unbiased variance.
void update_running_statistics(const Call& call, Value x, const Axes& axes) {
  const double momentum = call["momentum"].real();
  const auto update = [&](std::string_view name, Value statistic) {
    if (!call.has(name)) return;
    const Value running = call[name].tensor();
    const Value latest = reshape(mean(statistic, {0}), running.shape());
    call[name].alias().write(
        convert(convert(running, x.dtype()) * (1 - momentum) + latest * momentum, running.dtype()));
  };
  Size count = 1;
  for (int axis : axes) count = count * x.size(axis);
  const Value centred = x - mean(x, axes);
  update("running_mean", mean(x, axes));
  update("running_var", reduce(centred * centred, Reduction::sum, axes) /
                            convert(size_value(call.graph(), count - 1), x.dtype()));
}

// Batch norm takes its statistics across the batch, and instance norm for each sample.
Value channel_norm(const Call& call, std::string_view use_input, bool across_batch) {
  call.ignore({"momentum", "cudnn_enabled"});
  if (!call[use_input].flag()) return with_running_statistics(call);
  const Value x = widen(call.self());
  Axes axes = axis_range(2, x.rank());
  if (across_batch) axes.push_back(0);
  update_running_statistics(call, x, axes);
  return with_channel_parameters(call, standardise(x, axes, call["eps"].real()));
}

Value group_norm(const Call& call) {
  call.ignore({"cudnn_enabled"});
  // Channels-last, so that the transposes cancel those of the convolutions around it.
  const int last = call.self().rank() - 1;
  const Value x = move_axis(widen(call.self()), 1, last);
  const Size groups = call["num_groups"].size();
  const Shape shape = x.shape();
  const Value grouped = reshape(x, {shape[0], product(std::span(shape).subspan(1, last - 1)),
                                    groups, floor_div(shape[last], groups)});
  const Value result = reshape(standardise(grouped, {1, 3}, call["eps"].real()), shape);
  return with_channel_parameters(call, move_axis(result, last, 1));
}

const Family family([](Table& table) {
  table.add("layer_norm", [](const Call& call) {
    call.ignore({"cudnn_enable"});
    return normalise_last_axes(call, call["eps"].real(), true);
  });
  table.add("rms_norm", [](const Call& call) {
    const double usual = call.self().dtype() == f64 ? std::numeric_limits<double>::epsilon()
                                                    : std::numeric_limits<float>::epsilon();
    return normalise_last_axes(call, call.has("eps") ? call["eps"].real() : usual, false);
  });
  table.add("batch_norm", [](const Call& call) { return channel_norm(call, "training", true); });
  table.add("instance_norm",
            [](const Call& call) { return channel_norm(call, "use_input_stats", false); });
  table.add("_native_batch_norm_legit_no_training", [](const Call& call) {
    call.ignore({"momentum"});
    return with_running_statistics(call);
  });
  table.add("group_norm", group_norm);
});

}  // namespace
}  // namespace fusee::detail::aten
