#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "core/descriptor.h"
#include "fusee/tensor.h"

namespace fusee::detail {

// A whole file, mapped for reading. A tensor in it has `owner` as its owner.
//
// Its pages may have to come from the disk, so whatever a compiled model reads at a call goes
// through `detached` first.
struct MappedFile {
  std::span<const std::byte> bytes;
  std::shared_ptr<void> owner;
};

// Nobody else may be able to change the file: touching a page that it has lost is fatal. The
// descriptor may then be closed. Throws `OutOfMemory` if there is no room for the mapping.
MappedFile map_file(const Descriptor& file, size_t size);

bool is_mapped(const std::shared_ptr<void>& owner);

// Takes these bytes out of the process's resident memory, if `owner` is that of a mapped file.
// They can still be read.
void evict(const std::shared_ptr<void>& owner, std::span<const std::byte> bytes);
void evict(const Tensor& tensor);

// Calls `body` with each number below `count`, perhaps on several threads.
using ForEach = std::function<void(int64_t count, const std::function<void(int64_t)>& body)>;

// The tensor itself or, if it lies in a mapped file, a copy with the same strides.
Tensor detached(const Tensor& tensor, const ForEach& for_each = nullptr);

}  // namespace fusee::detail
