#include "core/mapped_file.h"

#include <sys/mman.h>

#include <cstring>

#include "core/checked.h"
#include "core/extent.h"
#include "core/memory.h"
#include "core/out_of_memory.h"
#include "core/text.h"

namespace fusee::detail {
namespace {

// A fault maps its neighbours too, up to this far.
constexpr size_t huge_page = size_t{2} << 20;
constexpr size_t piece_bytes = 2 * huge_page;

// The deleter of a mapping, by whose type an owner is known to be one.
struct Mapping {
  std::byte* start;
  size_t size;

  void operator()(void* /*start*/) const { munmap(start, size); }
};

}  // namespace

MappedFile map_file(const Descriptor& file, size_t size) {
  void* mapped = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (mapped == MAP_FAILED) {
    throw OutOfMemory(
        cat("Out of memory: could not map ", format_bytes(static_cast<int64_t>(size)), '.'));
  }
  auto* start = static_cast<std::byte*>(mapped);
  return {{start, size}, {mapped, Mapping{start, size}}};
}

bool is_mapped(const std::shared_ptr<void>& owner) {
  return std::get_deleter<Mapping>(owner) != nullptr;
}

void evict(const std::shared_ptr<void>& owner, std::span<const std::byte> bytes) {
  const Mapping* mapping = std::get_deleter<Mapping>(owner);
  if (mapping == nullptr || bytes.empty()) return;
  const size_t offset = bytes.data() - mapping->start;
  const size_t first = offset / huge_page * huge_page;
  const size_t last = (offset + bytes.size() + huge_page - 1) / huge_page * huge_page;
  madvise(mapping->start + first, std::min(last, mapping->size) - first, MADV_DONTNEED);
}

void evict(const Tensor& tensor) { evict(tensor.owner(), extent(tensor)); }

Tensor detached(const Tensor& tensor, const ForEach& for_each) {
  if (!is_mapped(tensor.owner())) return tensor;
  const std::span<const std::byte> source = extent(tensor);
  std::shared_ptr<void> memory = allocate_resident(std::ssize(source));
  auto* copy = static_cast<std::byte*>(memory.get());
  // Piece by piece, so that a large table is never resident twice.
  const auto copy_piece = [&](int64_t index) {
    const size_t start = index * piece_bytes;
    const auto piece = source.subspan(start, std::min(piece_bytes, source.size() - start));
    std::memcpy(copy + start, piece.data(), piece.size());
    evict(tensor.owner(), piece);
  };
  const int64_t pieces = ceil_div(std::ssize(source), piece_bytes);
  if (for_each) {
    for_each(pieces, copy_piece);
  } else {
    for (int64_t index = 0; index < pieces; ++index) copy_piece(index);
  }
  if (!source.empty()) copy += tensor.data<std::byte>() - source.data();
  return {tensor.dtype(), tensor.shape(), tensor.strides(), copy, std::move(memory)};
}

}  // namespace fusee::detail
