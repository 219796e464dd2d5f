#include "backends/cpu/gemm/kernels/row_product.h"
#include "backends/cpu/gemm/weights/weights.h"
#include "backends/cpu/machine/cache_model.h"

namespace fusee::detail::cpu {
namespace {

PackedWeights pack(const FloatWeights& floats, int threads) {
  const PackedWeights packed(floats.matrices(),
                             floats.depth() * round_up(floats.columns(), floats.panel_width()),
                             threads);
  floats.for_each_panel(
      floats.is_conv() ? floats.panel_words() : 0,
      [&](int64_t matrix, int64_t column, int64_t, float* scratch) {
        floats.read_panel(matrix, column, packed.matrix(matrix) + column * floats.depth(), scratch);
      });
  return packed;
}

}  // namespace

Microkernel float32_kernel(Isa isa, int64_t rows, int64_t depth) {
  const auto& gemm = kernels<GemmKernels>(isa);
  return {.multiply = gemm.multiply,
          .pack = gemm.pack,
          .panel_width = gemm.panel_width,
          .panel_stride = depth * gemm.panel_width,
          // The kernel for one or two rows works on eight vectors at once.
          .column_unit = rows <= 2 ? 8 * gemm.lanes : gemm.panel_width,
          // Half of a wide panel still fills enough registers.
          .takes_half_panels = rows > 2 && gemm.panel_width >= 4 * gemm.lanes,
          .wants_blocks = true,
          .layout = {.panel_words = gemm.panel_width},
          .costs = {.rate = 2.0 * gemm.lanes}};
}

Weights float32_weights(const Context& context, const FloatWeights& floats) {
  // One row reads weights that stay in L2 as a single stream. From memory, several panels at once
  // come sooner.
  const bool is_cached =
      floats.is_one_matrix() && !floats.is_conv() &&
      floats.depth() * floats.columns() <= std::min(2 * l2_floats(), kLargestCached);
  return {floats.derive<PackedWeights>("float32", [&] { return pack(floats, context.threads); }),
          [isa = context.isa, depth = floats.depth(), is_cached](int64_t rows) {
            Microkernel kernel = float32_kernel(isa, rows, depth);
            if (rows == 1 && is_cached) {
              kernel.multiply = kernels<RowProductKernels>(isa).multiply;
              kernel.wants_blocks = false;
            }
            return kernel;
          }};
}

}  // namespace fusee::detail::cpu
