#include "backends/cpu/movement/kernels/copy.h"

#include "backends/cpu/elementwise/planes.h"
#include "backends/cpu/steps/ranges.h"
#include "backends/cpu/steps/steps.h"

namespace fusee::detail::cpu {

void plan_copy(Isa isa, Planner& planner, const View& from, const View& to) {
  if (to.numel() == 0) return;
  constexpr int64_t kBlockBytes = 8 << 10;
  const int64_t size = element_size(to.dtype);
  const CopyKernel kernel = kernels<CopyKernels>(isa).for_size(size);
  Planes planes = planes_in_any_order(to.shape, {to.strides, from.strides});
  const Blocks blocks(planes, kBlockBytes / size);
  Task task{.kernel = planes.transposes ? "transpose" : "copy", .bytes = 2.0 * to.bytes()};
  const double cycles = planes.layouts[1].column_step == 1 ? 0 : 0.5 * to.numel();
  emit_ranges(planner, std::move(task), blocks.count(), cycles,
              [=, planes = std::move(planes), to = to.ref, from = from.ref](
                  const Frame& frame, int64_t begin, int64_t end, std::byte*) {
                const Planes::Layout& target = planes.layouts[0];
                const Planes::Layout& source = planes.layouts[1];
                blocks.for_each(begin, end, [&](const Block& block) {
                  kernel({frame.at(to) + planes.offset(target, block) * size, target.row_step,
                          target.column_step, frame.at(from) + planes.offset(source, block) * size,
                          source.row_step, source.column_step, source.offsets_from(block.column),
                          block.rows, block.columns});
                });
              });
}

}  // namespace fusee::detail::cpu
