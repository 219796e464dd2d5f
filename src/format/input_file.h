#pragma once

#include <string>

#include "core/descriptor.h"
#include "core/mapped_file.h"

namespace fusee::detail::format {

// A regular file that is open for reading. Another process may write to it or cut it short at any
// time, so it is never mapped. Every failure is an `Error`.
class InputFile {
 public:
  explicit InputFile(std::string path);

  // Fills `bytes` from the start of the file. Gives the part that the file was long enough for.
  std::span<std::byte> read(std::span<std::byte> bytes) const;

  size_t size() const { return size_; }

  // A copy that nobody else can change, in a temporary file that has no name. So it takes no
  // descriptor, and the system need not keep it in memory. Its owner is null if no folder on a
  // disk has room for it.
  MappedFile mapped_copy() const;

 private:
  [[noreturn]] void refuse(const std::string& reason) const;

  std::string path_;
  Descriptor file_;
  size_t size_ = 0;
};

}  // namespace fusee::detail::format
