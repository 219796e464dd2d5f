#pragma once

#include <map>
#include <string>

#include "format/header.h"

namespace fusee::detail::fuzz {

inline std::string_view as_text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// With the checksum that its bytes call for.
std::string sealed(std::string file);

// A file taken apart, to be changed and put together with lengths and offsets that agree.
struct FileParts {
  struct Stored {
    DType dtype;
    std::vector<int64_t> shape;
    std::string bytes;
  };

  // Throws `FormatError` if the header is not sound.
  explicit FileParts(std::string_view file);

  std::string joined() const;

  std::string program;
  std::map<std::string, Stored> tensors;
};

}  // namespace fusee::detail::fuzz
