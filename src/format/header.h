#pragma once

// The start of a file: the safetensors header, with Fusee's metadata.

#include <map>
#include <span>
#include <string>
#include <vector>

#include "fusee/dtype.h"

namespace fusee::detail::format {

inline constexpr int format_version = 1;
inline constexpr size_t largest_header = 100'000'000;  // The safetensors library's own limit.

// Every header opens so, which puts the checksum before all that it covers.
inline constexpr std::string_view opening = R"({"__metadata__":{"checksum":")";
inline constexpr size_t checksum_start = sizeof(uint64_t) + opening.size();
inline constexpr size_t checksum_end = checksum_start + 16;

// A tensor as safetensors knows it: never complex.
struct Entry {
  DType dtype = f32;
  std::vector<int64_t> shape;
  int64_t begin = 0;  // Bytes from the end of the header.
  int64_t end = 0;
};

struct Header {
  std::string program;
  std::map<std::string, Entry> entries;
};

// All that comes before the tensors, with zeros for the checksum.
std::string write_header(const Header& header);

// Whether a file that is not empty, or as much as is left of it, starts as Fusee's do.
bool opens_as_ours(std::string_view file);

// Also checks that the entries fill the rest of the file, which `data` is set to. The message of
// a `FormatError` lacks its subject: "is empty."
Header read_header(std::span<const std::byte> file, std::span<const std::byte>& data);

}  // namespace fusee::detail::format
