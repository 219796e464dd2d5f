#include "core/memory.h"

#include <sys/mman.h>

#include <cstddef>
#include <cstdlib>
#include <mutex>

#include "core/checked.h"
#include "core/fork_safe.h"
#include "core/out_of_memory.h"
#include "core/sanitizer.h"
#include "core/text.h"

namespace fusee::detail {
namespace {

constexpr int64_t huge_page = int64_t{2} << 20;

[[noreturn]] void refuse(int64_t bytes) {
  throw OutOfMemory(cat("Out of memory: could not allocate ", format_bytes(bytes), '.'));
}

// Null if the system refuses.
std::shared_ptr<void> map_huge_pages(int64_t bytes) {
  const int64_t length = checked_add(round_up(bytes, 4096), huge_page);
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  std::shared_ptr<void> mapping(start, [length](void* p) { munmap(p, length); });
  size_t space = length;
  std::align(huge_page, bytes, start, space);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);  // Advice only: small pages work too.
#endif
  return {mapping, start};
}

// Most weights are smaller than a huge page, or no multiple of one, so neighbours share a slab.
// A slab goes back to the system with the last block cut from it.
class Slabs {
 public:
  static constexpr int64_t slab_bytes = 32 * huge_page;
  static constexpr int64_t largest_block = slab_bytes / 4;

  std::shared_ptr<void> cut(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<void> slab = current_.lock();
    if (!slab || used_ + bytes > slab_bytes) {
      slab = map_huge_pages(slab_bytes);
      if (!slab) return nullptr;
      current_ = slab;
      used_ = 0;
    }
    void* block = static_cast<std::byte*>(slab.get()) + used_;
    used_ += round_up(bytes, cache_line);
    return {block, [slab, bytes](void* p) mutable {
              release_pages(p, bytes);
              slab.reset();
            }};
  }

 private:
  // Gives back the pages that lie wholly in a block, so that a neighbour does not pin them.
  static void release_pages(void* block, size_t bytes) {
    constexpr size_t page = 65536;  // A multiple of every common page size.
    if (std::align(page, page, block, bytes)) madvise(block, bytes / page * page, MADV_DONTNEED);
  }

  ForkSafeMutex mutex_;
  std::weak_ptr<void> current_;
  int64_t used_ = 0;
};

}  // namespace

std::shared_ptr<void> allocate(int64_t bytes) {
  if constexpr (guards_each_block) {
    void* exact = nullptr;
    if (posix_memalign(&exact, cache_line, bytes) != 0) refuse(bytes);
    return {exact, std::free};
  }
  // Aligning by hand keeps to malloc's per-thread cache, which aligned_alloc goes past.
  size_t space = checked_add(bytes, cache_line);
  void* block = std::malloc(space);
  if (block == nullptr) refuse(bytes);
  void* start = block;
  std::align(cache_line, bytes, start, space);
  return {start, [block](void*) { std::free(block); }};
}

std::shared_ptr<void> allocate_resident(int64_t bytes) {
  if (guards_each_block || bytes < 32768) return allocate(bytes);
  static Slabs& slabs = *new Slabs;  // Other threads may be in calls while the process exits.
  auto memory = bytes > Slabs::largest_block ? map_huge_pages(bytes) : slabs.cut(bytes);
  // Where there is no room for a whole slab, there may be for the block.
  return memory ? memory : allocate(bytes);
}

}  // namespace fusee::detail
