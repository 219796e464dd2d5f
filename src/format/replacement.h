#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "core/descriptor.h"

namespace fusee::detail::format {

// A new file that takes the place of another all at once, or never, and has its owner and
// permissions. Links are followed. Every failure is an `Error`.
class Replacement {
 public:
  explicit Replacement(const std::filesystem::path& path);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  int descriptor() const { return file_.get(); }
  void write(size_t offset, std::span<const std::byte> bytes);
  void commit();

 private:
  std::filesystem::path followed(std::filesystem::path path) const;
  [[noreturn]] void refuse(const std::string& reason) const;
  void check(bool succeeded) const;

  std::string name_;                 // As the caller gave it.
  std::filesystem::path target_;     // With links followed.
  std::filesystem::path temporary_;  // Empty while the new file has no name.
  Descriptor file_;
};

}  // namespace fusee::detail::format
