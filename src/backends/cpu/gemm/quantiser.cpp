#include "backends/cpu/gemm/quantiser.h"

#include "backends/cpu/gemm/weights/units.h"
#include "backends/cpu/steps/ranges.h"
#include "backends/cpu/steps/static_operand.h"
#include "core/checked.h"

namespace fusee::detail::cpu {

ByteSigns choose_signs(Isa isa, int zero) {
  const Offer offer = offer_for(isa, WeightFormat::int8, true);
  const bool may_overflow = offer.any_rows == Unit::plain && offer.many_rows == Unit::plain;
  return may_overflow && zero != 0 ? ByteSigns::centred_rows : ByteSigns::unsigned_rows;
}

Quantiser::Quantiser(const Context& context, const Node& node)
    : kernels_(kernels<QuantiseKernels>(context.isa)) {
  const op::Quantise& op = *node.as<op::Quantise>();
  const Tensor inverse = context.constants.evaluate(node.inputs[1]).dense();
  const auto zero = static_cast<int>(*context.constants.evaluate(node.inputs[2]).data<float>());
  inverse_scales_.assign(inverse.data<float>(), inverse.data<float>() + inverse.numel());
  inverse_scales_.resize(inverse.numel() + kQuantiseRun, inverse_scales_[0]);
  const auto low = static_cast<int>(op.low), high = static_cast<int>(op.high);
  scale_ = {.inverse_scales = inverse_scales_.data(),
            .scale_step = inverse.numel() > 1 ? 1 : 0,
            .low = static_cast<float>(low - zero),
            .high = static_cast<float>(high - zero),
            .offset = zero,
            .nan = 0};
  if (op.dtype != f32) return;
  scale_.offset = choose_signs(context.isa, -low) == ByteSigns::centred_rows ? 0 : -low;
  scale_.nan = static_cast<uint8_t>(low + scale_.offset - 1);
}

bool Quantiser::run(const QuantiseRows& rows, int64_t first) const {
  ByteScale scale = scale_;
  scale.inverse_scales += first * scale.scale_step;
  return kernels_.quantise(scale, rows);
}

void Quantiser::plan(Planner& planner, const View& floats, const View& bytes) const {
  // With one scale, any length of row will do.
  constexpr int64_t kLongRow = 1024;
  const int64_t count = floats.numel();
  if (count == 0) return;
  const int64_t length = scale_.scale_step == 0 ? kLongRow : floats.shape.back();
  emit_ranges(planner,
              {.kernel = "quantise", .bytes = static_cast<double>(floats.bytes() + bytes.bytes())},
              ceil_div(count, length), kCycles * static_cast<double>(count),
              [=, this, in = floats.ref, out = bytes.ref](const Frame& frame, int64_t begin,
                                                          int64_t end, std::byte*) {
                const auto run_rows = [&](int64_t row, int64_t rows, int64_t channels) {
                  run({.x = frame.at<float>(in) + row * length,
                       .x_stride = length,
                       .rows = rows,
                       .channels = channels,
                       .bytes = frame.at<uint8_t>(out) + row * length,
                       .byte_stride = length});
                };
                const int64_t whole = std::min(end, count / length);
                run_rows(begin, whole - begin, length);
                if (whole < end) run_rows(whole, 1, count % length);
              });
}

std::optional<Step> quantise_step(const Context& context, ValueId value) {
  const Node& node = context.graph[value];
  if (node.type.dtype == f32 || !quantises_to_bytes(context.graph, node)) return std::nullopt;
  return Step{.reads = {node.inputs[0]},
              .plan = [quantiser = std::make_shared<const Quantiser>(context, node),
                       x = node.inputs[0]](Planner& planner) {
                quantiser->plan(planner, planner.dense(planner.read(x)), planner.result());
              }};
}

}  // namespace fusee::detail::cpu
