#include "backends/cpu/conv/conv_step.h"

#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/steps/grain.h"

namespace fusee::detail::cpu {
namespace {

// What the direct and the Winograd plan have in common.
struct Convolution {
  Patches patches;
  int64_t images;
  int64_t pixels;
  int64_t filters;
  int64_t depth;
  Ref input;
  Ref result;
  PlannedEpilogue finish;
};

// Filters that are not constant, as dense [filter, taps..., channel].
View channels_last_filters(Planner& planner, View filters) {
  std::rotate(filters.shape.begin() + 1, filters.shape.begin() + 2, filters.shape.end());
  std::rotate(filters.strides.begin() + 1, filters.strides.begin() + 2, filters.strides.end());
  return planner.dense(filters);
}

Task direct_task(Planner& planner, const Conv& step, const Convolution& conv) {
  const int64_t groups = step.node->as<op::Conv>()->groups;
  const int64_t columns = conv.filters / groups;
  ProductShape shape{.matrices = groups,
                     .rows = conv.pixels,
                     .columns = columns,
                     .depth = conv.depth,
                     .a = {.row = conv.patches.pixel_stride, .column = 1},
                     .c_stride = conv.filters};
  if (!is_pointwise(conv.patches)) shape.patches = conv.patches;
  Ref unpacked;
  if (!step.weights) {
    unpacked = channels_last_filters(planner, planner.read(step.node->inputs[1])).ref;
    shape.b = {.row = 1, .column = conv.depth};
  }
  const TiledProduct product(step.isa, shape, planner.threads());
  Task task{.kernel = shape.patches ? "conv gemm" : "gemm",
            .tiles = groups * product.grid().size(),
            .scratch_bytes = product.scratch_floats() * int64_t{sizeof(float)},
            .run = [product, conv, columns, unpacked, packed = step.weights.get()](
                       const Frame& frame, int64_t tile, std::byte* scratch) {
              const int64_t group = tile / product.grid().size();
              tile %= product.grid().size();
              const int64_t first = group * columns;
              product.run({.a = frame.at<float>(conv.input) + group * conv.patches.channels,
                           .b = packed != nullptr ? packed->matrix(group)
                                                  : frame.at<float>(unpacked) + first * conv.depth,
                           .c = frame.at<float>(conv.result) + first,
                           .finish = offset(conv.finish.in_registers(frame), 0, first)},
                          tile, reinterpret_cast<float*>(scratch));
              Region region = product.grid()[tile];
              region.column += first;
              conv.finish.run_rest(frame, region);
            }};
  return in_grains(std::move(task), product.grid().grain_size());
}

Task winograd_task(const Planner& planner, const Conv& step, const Convolution& conv) {
  const int side = step.side;
  const TiledWinograd winograd(
      step.isa,
      {.side = side, .images = conv.images, .patches = conv.patches, .filters = conv.filters},
      planner.threads());
  return {
      .kernel = cat("winograd ", side, 'x', side),
      .tiles = winograd.grid().size(),
      .scratch_bytes = winograd.scratch_floats() * int64_t{sizeof(float)},
      .run = [winograd, conv, packed = step.weights.get(), transformed = step.transformed.get()](
                 const Frame& frame, int64_t tile, std::byte* scratch) {
        winograd.run({.a = frame.at<float>(conv.input),
                      .b = packed->matrix(0),
                      .c = frame.at<float>(conv.result),
                      .finish = conv.finish.in_registers(frame)},
                     transformed->matrix(0), tile, reinterpret_cast<float*>(scratch));
        if (!conv.finish.has_rest()) return;
        const auto run_rest = [&](const Region& run) { conv.finish.run_rest(frame, run); };
        winograd.for_each_run(winograd.grid()[tile], std::cref(run_rest));
      }};
}

Filters evaluate_filters(const Context& context, ValueId filters) {
  const Node& node = context.graph[filters];
  const auto shape_of = [&](int operand) { return context.graph[node.inputs[operand]].type.shape; };
  Shape one_each(node.type.rank(), 1);
  one_each[0] = node.type.shape[0];
  if (!node.is(Fn::mul) || shape_of(0) != node.type.shape || shape_of(1) != one_each) {
    return {context.constants.evaluate(filters)};
  }
  return {context.constants.evaluate(node.inputs[0]),
          context.constants.evaluate(node.inputs[1]).dense()};
}

}  // namespace

Patches describe_patches(const Planner& planner, const Node& conv) {
  return describe_patches(planner.graph(), conv,
                          [&](const Size& size) { return size.evaluate(planner.symbols()); });
}

// Weights are packed before symbolic sizes are known. Any choice is right for every size, and for
// speed the guess is one image that has shrunk as its channels grew.
int winograd_side(const Context& context, const Node& conv) {
  const Shape& filters = context.graph[conv.inputs[1]].type.shape;
  if (filters.size() != 4 || conv.as<op::Conv>()->groups != 1) return 0;
  const int64_t channels = *filters[1].constant();
  const int64_t guess = std::max<int64_t>(4096 / std::max<int64_t>(channels, 1), 8);
  Patches patches = describe_patches(
      context.graph, conv, [&](const Size& size) { return size.constant().value_or(guess); });
  patches.pixel_stride = channels;
  return choose_winograd_side(context.isa, conv.type.shape[0].constant().value_or(1), patches,
                              *filters[0].constant());
}

Conv::Conv(const Context& context, const Group& group)
    : isa(context.isa), node(&context.graph[group.first()]), epilogue(context, group) {
  const ValueId filters = node->inputs[1];
  if (!context.constants.known(filters)) return;
  const int64_t groups = node->as<op::Conv>()->groups;
  std::optional<Filters> evaluated;
  const auto values = [&]() -> const Filters& {
    if (!evaluated) evaluated = evaluate_filters(context, filters);
    return *evaluated;
  };
  Constants& constants = context.constants;
  weights = constants.derive<PackedWeights>(filters, cat("filters ", name(isa), ' ', groups), [&] {
    return pack_filters(isa, context.threads, values(), groups);
  });
  const int fastest = winograd_side(context, *node);
  const auto suits = [&] { return suits_winograd(values().values); };
  if (fastest == 0 || !*constants.derive<bool>(filters, "suits winograd", suits)) return;
  side = fastest;
  transformed = constants.derive<PackedWeights>(
      filters, cat("winograd ", name(isa), ' ', side),
      [&] { return pack_winograd_filters(isa, context.threads, values(), side); });
}

void Conv::plan(Planner& planner, const View& input, const View& result) const {
  const int64_t filters = result.shape.back();
  const Convolution conv{.patches = describe_patches(planner, *node),
                         .images = result.shape[0],
                         .pixels = result.numel() / filters,
                         .filters = filters,
                         .depth = planner.shape(node->inputs[1]).product() / filters,
                         .input = input.ref,
                         .result = result.ref,
                         .finish = epilogue.plan(planner, result)};
  Task task = side > 0 ? winograd_task(planner, *this, conv) : direct_task(planner, *this, conv);
  task.flops = 2 * static_cast<double>(result.numel()) * static_cast<double>(conv.depth);
  task.bytes =
      static_cast<double>(input.bytes() + filters * conv.depth * sizeof(float) + result.bytes()) +
      conv.finish.operand_bytes();
  planner.emit(std::move(task));
}

Step conv_step(const Context& context, const Group& group) {
  Conv conv(context, group);
  Step step{.reads = conv.epilogue.reads()};
  step.reads.push_back(conv.node->inputs[0]);
  if (conv.weights) {
    step.packed_bytes = conv.weights->bytes() + (conv.transformed ? conv.transformed->bytes() : 0);
  } else {
    step.reads.push_back(conv.node->inputs[1]);
  }
  step.plan = [conv = std::move(conv)](Planner& planner) {
    conv.plan(planner, planner.dense(planner.read(conv.node->inputs[0])), planner.result());
  };
  return step;
}

}  // namespace fusee::detail::cpu
