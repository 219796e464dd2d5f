#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "fusee/tensor.h"

namespace fusee::detail {

// A whole file, mapped for reading. A tensor in it has `owner` as its owner.
//
// Another process may cut the file short, and touching the lost pages is then fatal. So whatever
// a compiled model reads at a call must go through `detached` first.
struct MappedFile {
  std::span<const std::byte> bytes;
  std::shared_ptr<void> owner;
};

// Throws `Error` unless the path names a regular file that can be read.
MappedFile map_file(const std::string& path);

bool is_mapped(const std::shared_ptr<void>& owner);

// Takes these bytes out of the process's resident memory, if `owner` is that of a mapped file.
// They can still be read.
void evict(const std::shared_ptr<void>& owner, std::span<const std::byte> bytes);
void evict(const Tensor& tensor);

// Calls `body` with each number below `count`, perhaps on several threads.
using ForEach = std::function<void(int64_t count, const std::function<void(int64_t)>& body)>;

// The tensor itself or, if it lies in a mapped file, a copy with the same strides.
Tensor detached(const Tensor& tensor, const ForEach& for_each = nullptr);

// Throws `Error` if `owner` is that of a mapped file which has been written to since.
void require_unchanged(const std::shared_ptr<void>& owner);

}  // namespace fusee::detail
