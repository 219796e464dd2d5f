#include <limits>

#include "aten/spatial.h"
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

// Statistics of the sets of elements that `average` takes means of. They are in float64, since the
// rounding error of a large float32 mean can exceed the spread around it.
class Moments {
 public:
  Moments(Value x, const std::function<Value(Value)>& average) : x_(x) {
    const Value wide = convert(x, f64);
    mean_ = average(wide);
    if (x.dtype() == f64) mean_ = mean_ + average(x - mean_);
    const Value deviation = wide - mean_;
    variance_ = average(deviation * deviation);
  }
  Moments(Value x, const Axes& axes) : Moments(x, [&](Value y) { return mean(y, axes); }) {}

  Value centre() const { return narrow(mean_); }
  Value variance() const { return narrow(variance_); }
  Value scale(double epsilon) const { return narrow(1 / apply(Fn::sqrt, variance_ + epsilon)); }
  Value standardised(double epsilon) const {
    const Value rounded = centre(), rest = narrow(mean_ - convert(rounded, f64));
    return (x_ - rounded - rest) * scale(epsilon);
  }
  // The same, times a weight and plus a bias, in three operations on each element and not five.
  Value standardised(double epsilon, Value weight, Value bias) const {
    const Value rounded = centre(), rest = narrow(mean_ - convert(rounded, f64));
    const Value factor = scale(epsilon) * weight;
    return (x_ - rounded) * factor + (bias - rest * factor);
  }

 private:
  Value narrow(Value statistic) const { return convert(statistic, x_.dtype()); }

  Value x_;
  Value mean_;
  Value variance_;
};

// The mean and the reciprocal of the standard deviation, which Core ATen's norms also return.
std::pair<Value, Value> statistics(Value x, const Axes& axes, double epsilon) {
  const Moments moments(x, axes);
  return {moments.centre(), moments.scale(epsilon)};
}

Results with_statistics(const Call& call, Value result, std::pair<Value, Value> found,
                        const Shape& shape) {
  const DType dtype = call.expected(1) ? call.expected(1)->dtype : result.dtype();
  return {result, convert(reshape(found.first, shape), dtype),
          convert(reshape(found.second, shape), dtype)};
}

// Normalises each of `groups` runs of the channels of each sample, in whichever layout x has.
Value normalise_groups(const Call& call, Value x, const Size& groups) {
  const double epsilon = call["eps"].real();
  const Size pixels = product(last_sizes(x, x.rank() - 2));
  const Size channels = floor_div(x.size(1), groups);
  if (!lies_channels_last(x)) {
    const auto filled = [&](double value) {
      return broadcast(scalar_like(x, value), {channels * pixels});
    };
    const Value rows = reshape(x, {x.size(0), groups, channels * pixels});
    return with_channel_parameters(
        call, reshape(emit(op::Norm{epsilon}, {rows, filled(1), filled(-0.0)}), x.shape()));
  }
  // Summing over the pixels first keeps every pass on whole rows of channels.
  const int last = x.rank() - 1;
  const auto group_means = [&](Value values) {
    const Value each = mean(values, axis_range(1, last));
    const Value grouped = reshape(each, {x.size(0), groups, channels});
    return reshape(broadcast(mean(grouped, {2}), grouped.shape()), each.shape());
  };
  const Value result = Moments(move_axis(x, 1, last), group_means)
                           .standardised(epsilon, parameter(call, "weight", x, x.size(1), 1),
                                         parameter(call, "bias", x, x.size(1), 0));
  return convert(move_axis(result, last, 1), call.self().dtype());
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
  const Moments moments(x, axes);
  const Value total = convert(size_value(call.graph(), count), x.dtype());
  update("running_mean", moments.centre());
  update("running_var", moments.variance() * (total / (total - 1)));
}

// Batch norm takes its statistics across the batch, and instance norm for each sample.
Value channel_norm(const Call& call, bool use_input, bool across_batch) {
  call.ignore({"momentum", "cudnn_enabled"});
  if (call.self().rank() == 1 && call.self().numel() == 0) {
    call.ignore({"weight", "bias", "running_mean", "running_var", "eps"});
    return call.self();
  }
  if (!use_input) return with_running_statistics(call);
  const Value x = widen(call.self());
  Axes axes = axis_range(2, x.rank());
  if (across_batch) axes.push_back(0);
  update_running_statistics(call, x, axes);
  if (!across_batch) return normalise_groups(call, x, x.size(1));
  return with_channel_parameters(call, Moments(x, axes).standardised(call["eps"].real()));
}

// Outside training, the statistics that it returns are empty.
Results native_batch_norm(const Call& call, bool training) {
  const Value x = widen(call.self()), result = channel_norm(call, training, true);
  if (!training) {
    const Value none = broadcast(scalar_like(x, 0), {0});
    return with_statistics(call, result, {none, none}, {0});
  }
  Axes axes = axis_range(2, x.rank());
  axes.push_back(0);
  return with_statistics(call, result, statistics(x, axes, call["eps"].real()), {x.size(1)});
}

Value group_norm(const Call& call, const Size& groups) {
  call.ignore({"cudnn_enabled", "N", "C", "HxW"});
  return normalise_groups(call, widen(call.self()), groups);
}

Value rms_norm(const Call& call) {
  const double usual = call.self().dtype() == f64 ? std::numeric_limits<double>::epsilon()
                                                  : std::numeric_limits<float>::epsilon();
  return normalise_last_axes(call, call.has("eps") ? call["eps"].real() : usual, false);
}

const Family family([](Table& table) {
  table.add("layer_norm", [](const Call& call) {
    call.ignore({"cudnn_enable"});
    return normalise_last_axes(call, call["eps"].real(), true);
  });
  table.add("native_layer_norm", [](const Call& call) {
    const Value x = widen(call.self());
    const auto count = static_cast<int>(call["normalized_shape"].list().size());
    const auto found = statistics(x, axis_range(x.rank() - count, x.rank()), call["eps"].real());
    return with_statistics(call, normalise_last_axes(call, call["eps"].real(), true), found,
                           found.first.shape());
  });
  table.add("rms_norm", rms_norm);
  table.add("batch_norm",
            [](const Call& call) { return channel_norm(call, call["training"].flag(), true); });
  table.add("instance_norm", [](const Call& call) {
    return channel_norm(call, call["use_input_stats"].flag(), false);
  });
  table.add("native_batch_norm _native_batch_norm_legit",
            [](const Call& call) { return native_batch_norm(call, call["training"].flag()); });
  table.add("_native_batch_norm_legit_no_training _batch_norm_no_update",
            [](const Call& call) { return native_batch_norm(call, false); });
  table.add("_batch_norm_with_update", [](const Call& call) {
    Results results = native_batch_norm(call, true);
    results.values.push_back(broadcast(scalar(call.graph(), u8, 0), {0}));  // Only cuDNN fills it.
    return results;
  });
  table.add("group_norm",
            [](const Call& call) { return group_norm(call, call["num_groups"].size()); });
  table.add("native_group_norm", [](const Call& call) {
    const Value x = widen(call.self());
    const Size groups = call["group"].size();
    const Value rows =
        reshape(x, {x.size(0), groups, floor_div(x.size(1), groups) * call["HxW"].size()});
    return with_statistics(call, group_norm(call, groups),
                           statistics(rows, {2}, call["eps"].real()), {x.size(0), groups});
  });
  table.add("_weight_norm", [](const Call& call) {
    const Value v = widen(call["v"].tensor());
    Axes others = axis_range(0, v.rank());
    if (call["dim"].integer() != -1) std::erase(others, call["dim"].axis(v.rank()));
    const Value length = apply(Fn::sqrt, reduce(v * v, Reduction::sum, others));
    return convert(v * (call["g"].as(v.dtype()) / length), call["v"].tensor().dtype());
  });
});

}  // namespace
}  // namespace fusee::detail::aten
