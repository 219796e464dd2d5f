#include "backends/cpu/gemm/weights/packed_weights.h"

#include <algorithm>

#include "core/checked.h"
#include "core/memory.h"
#include "runtime/thread_pool.h"

namespace fusee::detail::cpu {

PackedWeights::PackedWeights(int64_t matrices, int64_t stride, int threads)
    : stride_(stride),
      bytes_(checked_mul(checked_mul(matrices, stride), sizeof(float))),
      memory_(allocate_resident(bytes_)) {
  // Most of packing's time goes to the first touch of fresh huge pages. Threads that reach one
  // together each clear a page, and all but one throw theirs away, so each page is given to one
  // thread first.
  constexpr int64_t kHugePage = int64_t{2} << 20;
  if (threads == 1 || bytes_ == 0) return;
  auto* bytes = static_cast<std::byte*>(memory_.get());
  const auto lead = static_cast<int64_t>(reinterpret_cast<uintptr_t>(bytes) % kHugePage);
  ParallelRegion(threads).for_each(
      ceil_div(lead + bytes_, kHugePage), 0,
      [&](int64_t page, std::byte*) { bytes[std::max<int64_t>(page * kHugePage - lead, 0)] = {}; });
}

int64_t element_offset(int64_t index, const Dims& shape, const Dims& strides, size_t axes) {
  int64_t offset = 0;
  for (size_t axis = axes; axis-- > 0 && index > 0; index /= shape[axis]) {
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

}  // namespace fusee::detail::cpu
