#pragma once

// The `.fusee` file, which docs/format.md specifies.

#include <cstddef>
#include <filesystem>

#include "ir/program.h"

namespace fusee::detail::format {

// Replaces the file at `path` in one step. Throws `Error`, and leaves what was there, if it cannot.
void save(const Program& program, const std::filesystem::path& path);

// The verified program, which no longer depends on the file. Its large weights lie in a mapping of
// a private copy (format/input_file.h), or else in memory.
// Throws `FormatError` for a bad file and `Error` for one that cannot be read.
Program load(const std::filesystem::path& path, int threads = 1);

// The same bytes, in memory.
std::vector<std::byte> to_bytes(const Program& program);

// Weights point into `bytes` if `owner` keeps those alive and unchanged. Otherwise they are copied.
Program from_bytes(std::span<const std::byte> bytes, const std::shared_ptr<void>& owner = nullptr,
                   int threads = 1);

}  // namespace fusee::detail::format
