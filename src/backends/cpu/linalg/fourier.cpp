#include "eval/fourier.h"

#include <cmath>

#include "backends/cpu/linalg/kernels/fourier.h"
#include "backends/cpu/steps/numerics.h"

namespace fusee::detail::cpu {

PlanFunction plan_fft(Isa isa, const Node& node, const op::Fft& op) {
  if (node.type.dtype != f32 && node.type.dtype != c64) return {};
  using Tables = std::shared_ptr<const eval::FourierPlan<float>>;
  const auto tables_for = [&op](Bindings symbols) -> Tables {
    return std::make_shared<eval::FourierPlan<float>>(op.kind, op.points.evaluate(symbols));
  };
  return [&node, tables_for, fixed = op.points.is_constant() ? tables_for({}) : nullptr,
          &family = kernels<FourierKernels>(isa)](Planner& planner) {
    const Tables plan = fixed ? fixed : tables_for(planner.symbols());
    const View x = planner.dense(planner.read(node.inputs[0])), result = planner.result();
    const int64_t rows = result.numel() / result.shape.back(), lanes = family.lanes;
    constexpr int64_t kFloat = sizeof(float);
    // Rows enter and leave in whole squares of lanes, which may reach past their end.
    const FourierRows whole{.tables = &plan->tables(),
                            .out_length = result.bytes() / rows / kFloat,
                            .in_length = x.bytes() / rows / kFloat,
                            .buffer_length = plan->buffer_length() + lanes};
    const auto length = static_cast<double>(plan->tables().length);
    const double flops = 5 * length * std::log2(length) * static_cast<double>(rows);
    emit_ranges(planner,
                {.kernel = "fft",
                 .scratch_bytes = 2 * whole.buffer_length * lanes * kFloat,
                 .flops = flops,
                 .bytes = static_cast<double>(x.bytes() + result.bytes())},
                pieces(rows, lanes), flops / 8,
                [plan, whole, rows, lanes, &family, in = x.ref, out = result.ref](
                    const Frame& frame, int64_t begin, int64_t end, std::byte* scratch) {
                  FourierRows some = whole;
                  some.buffers = reinterpret_cast<float*>(scratch);
                  for (int64_t row = begin * lanes; row < end * lanes; row += lanes) {
                    some.in = frame.at<float>(in) + row * some.in_length;
                    some.out = frame.at<float>(out) + row * some.out_length;
                    some.rows = std::min(lanes, rows - row);
                    family.transform(some);
                  }
                });
  };
}

}  // namespace fusee::detail::cpu
