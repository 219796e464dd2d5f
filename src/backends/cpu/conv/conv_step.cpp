#include "backends/cpu/conv/conv_step.h"

#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/gemm/plan_gemm.h"

namespace fusee::detail::cpu {
namespace {

// Filters that are not constant, as dense [filter, taps..., channel].
View channels_last_filters(Planner& planner, View filters) {
  std::rotate(filters.shape.begin() + 1, filters.shape.begin() + 2, filters.shape.end());
  std::rotate(filters.strides.begin() + 1, filters.strides.begin() + 2, filters.strides.end());
  return planner.dense(filters);
}

void plan_direct(Planner& planner, const Conv& conv, const View& input, const View& result) {
  const Patches patches = describe_patches(planner, *conv.node);
  const int64_t groups = conv.node->as<op::Conv>()->groups, filters = result.shape.back();
  const GemmShape shape{.rows = result.numel() / filters,
                        .columns = filters / groups,
                        .depth = planner.shape(conv.node->inputs[1]).product() / filters,
                        .c_stride = filters};
  GemmJob job{.isa = conv.isa,
              .shape = shape,
              .input = input,
              .rows = patches,
              .batch = {.shape = {groups}, .a = {patches.channels}, .is_side_by_side = true},
              .result = result,
              .epilogue = conv.epilogue.plan(planner, result)};
  if (is_pointwise(patches)) job.rows = MatrixStrides{.row = pixel_stride(input), .column = 1};
  if (conv.weights) {
    job.packed = conv.weights->packed->matrix(0);
    job.batch.b = {conv.weights->packed->stride()};
    job.kernel = conv.weights->microkernel(shape.rows);
  } else {
    job.unpacked = channels_last_filters(planner, planner.read(conv.node->inputs[1])).ref;
    job.shape.b = {.row = 1, .column = shape.depth};
    job.batch.b = {shape.columns * shape.depth};
    job.kernel = float32_kernel(conv.isa, shape.rows, shape.depth);
  }
  plan_gemm(planner, std::move(job));
}

void plan_winograd(Planner& planner, const Conv& conv, const View& input, const View& result) {
  const int64_t groups = conv.node->as<op::Conv>()->groups;
  const WinogradShape shape{.side = conv.side,
                            .images = result.shape[0],
                            .patches = describe_patches(planner, *conv.node),
                            .filters = result.shape.back() / groups,
                            .groups = groups};
  const TiledWinograd winograd(conv.isa, shape, planner.threads());
  const PlannedEpilogue epilogue = conv.epilogue.plan(planner, result);
  const auto run = [winograd, shape, epilogue, a = input.ref, c = result.ref,
                    packed = conv.weights->packed.get(), transformed = conv.transformed.get()](
                       const Frame& frame, int64_t index, std::byte* scratch) {
    const int64_t group = index / winograd.grid().size(), tile = index % winograd.grid().size();
    const int64_t column = group * shape.filters;
    winograd.run({frame.at<float>(a) + group * shape.patches.channels, packed->matrix(group),
                  frame.at<float>(c) + column, offset(epilogue.in_registers(frame), 0, column)},
                 transformed->matrix(group * (shape.side + 2) * (shape.side + 2)), tile,
                 reinterpret_cast<float*>(scratch));
    if (!epilogue.has_rest()) return;
    const auto run_rest = [&](const Region& pixels) {
      epilogue.run_rest(frame, {pixels.row, pixels.rows, column + pixels.column, pixels.columns});
    };
    winograd.for_each_run(winograd.grid()[tile], std::cref(run_rest));
  };
  const int64_t pixels = result.numel() / result.shape.back();
  planner.emit({.kernel = cat("winograd ", conv.side, 'x', conv.side),
                .tiles = groups * winograd.grid().size(),
                .scratch_bytes = winograd.scratch_floats() * int64_t{sizeof(float)},
                .flops = 2 * static_cast<double>(pixels) *
                         static_cast<double>(planner.shape(conv.node->inputs[1]).product()),
                .bytes = static_cast<double>(input.bytes() + conv.weights->packed->bytes() +
                                             result.bytes()) +
                         epilogue.operand_bytes(),
                .run = run});
}

}  // namespace

View evenly_spaced(Planner& planner, const View& image) {
  const int64_t channels = image.shape.back();
  if (image.numel() == 0 || image.is_dense()) return planner.dense(image);
  const auto strides =
      reshaped_strides(image.shape, image.strides, {image.numel() / channels, channels});
  const bool is_slice =
      image.numel() > channels && strides && (*strides)[1] == 1 && (*strides)[0] > channels;
  return is_slice ? image : planner.dense(image);
}

int64_t pixel_stride(const View& image) {
  if (image.numel() == 0 || image.is_dense()) return image.shape.back();
  size_t axis = image.shape.size() - 2;
  while (image.shape[axis] == 1) --axis;
  return image.strides[axis];
}

Patches describe_patches(const Planner& planner, const Node& conv) {
  return describe_patches(planner.graph(), conv,
                          [&](const Size& size) { return size.evaluate(planner.symbols()); });
}

// Weights are packed before symbolic sizes are known. Any choice is right for every size, and for
// speed the guess is one image that has shrunk as its channels grew.
Patches guess_patches(const Graph& graph, const Node& conv) {
  const int64_t channels = *graph[conv.inputs[1]].type.shape[1].constant();
  const int64_t guess = std::max<int64_t>(4096 / std::max<int64_t>(channels, 1), 16);
  Patches patches = describe_patches(
      graph, conv, [&](const Size& size) { return size.constant().value_or(guess); });
  patches.pixel_stride = channels * conv.as<op::Conv>()->groups;
  return patches;
}

int winograd_side(const Context& context, const Node& conv) {
  const FloatWeights floats(context, conv);
  const int side = choose_winograd_side(context.isa, conv.type.shape[0].constant().value_or(1),
                                        guess_patches(context.graph, conv), floats.columns());
  const auto suits = [&] { return suits_winograd(floats.values()); };
  return side > 0 && *floats.derive<bool>("suits winograd", suits) ? side : 0;
}

Conv::Conv(const Context& context, const Group& group)
    : isa(context.isa), node(&context.graph[group.first()]), epilogue(context, group) {
  if (!context.constants.known(node->inputs[1])) return;
  weights = quantised_weights(context, *node);
  if (weights) return;
  const FloatWeights floats(context, *node);
  side = winograd_side(context, *node);
  weights =
      side > 0 ? float32_weights(context, floats) : choose_float_weights(context, *node, floats);
  if (side == 0) return;
  transformed = floats.derive<PackedWeights>(
      cat("winograd ", side), [&] { return pack_winograd(isa, context.threads, floats, side); });
}

void Conv::plan(Planner& planner, const View& input, const View& result) const {
  (side > 0 ? plan_winograd : plan_direct)(planner, *this, input, result);
}

Step conv_step(const Context& context, const Group& group) {
  Conv conv(context, group);
  Step step{.reads = conv.epilogue.reads()};
  const ValueId input = conv.input();
  if (conv.weights) {
    step.packed_bytes =
        conv.weights->packed->bytes() + (conv.transformed ? conv.transformed->bytes() : 0);
  } else {
    step.reads.push_back(conv.node->inputs[1]);
  }
  step.reads.push_back(input);
  step.plan = [conv = std::move(conv), input](Planner& planner) {
    const View image = planner.read(input);
    const bool takes_slice =
        image.dtype == f32 && is_pointwise(describe_patches(planner, *conv.node));
    conv.plan(planner, takes_slice ? evenly_spaced(planner, image) : planner.dense(image),
              planner.result());
  };
  return step;
}

}  // namespace fusee::detail::cpu
