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
  if (is_pointwise(patches)) job.rows = MatrixStrides{.row = patches.pixel_stride, .column = 1};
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
  const TiledWinograd winograd(conv.isa,
                               {.side = conv.side,
                                .images = result.shape[0],
                                .patches = describe_patches(planner, *conv.node),
                                .filters = result.shape.back()},
                               planner.threads());
  const PlannedEpilogue epilogue = conv.epilogue.plan(planner, result);
  planner.emit(
      {.kernel = cat("winograd ", conv.side, 'x', conv.side),
       .tiles = winograd.grid().size(),
       .scratch_bytes = winograd.scratch_floats() * int64_t{sizeof(float)},
       .flops = 2 * static_cast<double>(result.numel() / result.shape.back()) *
                static_cast<double>(planner.shape(conv.node->inputs[1]).product()),
       .bytes =
           static_cast<double>(input.bytes() + conv.weights->packed->bytes() + result.bytes()) +
           epilogue.operand_bytes(),
       .run = [winograd, epilogue, a = input.ref, c = result.ref,
               packed = conv.weights->packed->matrix(0), transformed = conv.transformed->matrix(0)](
                  const Frame& frame, int64_t tile, std::byte* scratch) {
         winograd.run(
             {frame.at<float>(a), packed, frame.at<float>(c), epilogue.in_registers(frame)},
             transformed, tile, reinterpret_cast<float*>(scratch));
         if (!epilogue.has_rest()) return;
         const auto run_rest = [&](const Region& run) { epilogue.run_rest(frame, run); };
         winograd.for_each_run(winograd.grid()[tile], std::cref(run_rest));
       }});
}

}  // namespace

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
    conv.plan(planner, planner.dense(planner.read(input)), planner.result());
  };
  return step;
}

}  // namespace fusee::detail::cpu
