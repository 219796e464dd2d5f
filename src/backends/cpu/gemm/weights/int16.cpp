#include "backends/cpu/gemm/weights/scaled_panels.h"
#include "backends/cpu/machine/extensions.h"

namespace fusee::detail::cpu {

bool takes_int16(Isa isa, int64_t depth, int64_t columns) {
  // Below these, rounding the rows and scaling the sums take what the integers save.
  constexpr int64_t kLeastDepth = 48, kLeastColumns = 48;
  // AVX-512 multiplies such integers no faster than floats unless it has VNNI.
  const bool is_faster = isa == Isa::avx2 || (isa > Isa::avx2 && extensions(isa).vnni);
  return is_faster && depth >= kLeastDepth && columns >= kLeastColumns;
}

std::optional<Weights> int16_weights(const Context& context, const FloatWeights& floats) {
  if (!floats.is_one_matrix() || !takes_int16(context.isa, floats.depth(), floats.columns())) {
    return std::nullopt;
  }
  const auto& family = kernels<Int16Kernels>(context.isa);
  const ScaledFormat format{kInt16Block, kInt16Header, 2, family.panel_width};
  return Weights{floats.derive<PackedWeights>(
                     "int16", [&] { return format.pack(floats, context.threads, family.pack); }),
                 [&family, format, depth = floats.depth()](int64_t rows) {
                   Microkernel kernel = format.microkernel(rows, depth);
                   kernel.name = " int16";
                   kernel.multiply = family.multiply;
                   kernel.encoding = {
                       .name = "round int16", .cycles = 0.6, .encode = family.encode};
                   kernel.costs = {.rate = 1.62 * family.panel_width};
                   return kernel;
                 }};
}

}  // namespace fusee::detail::cpu
