#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "fusee/tensor.h"

namespace fusee::detail {

// `append` is the one extension point: overload it beside a type and `cat` can print that type.
inline void append(std::string& out, std::string_view text) { out += text; }
inline void append(std::string& out, char c) { out += c; }
void append(std::string& out, double value);  // The shortest text that reads back exactly.
void append(std::string& out, DType dtype);
void append(std::string& out, const Dims& dims);  // As a Python tuple.
template <std::integral T>
void append(std::string& out, T value) {
  out += std::to_string(value);
}

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string out;
  bool first = true;
  for (const auto& item : items) {
    if (!first) out += separator;
    first = false;
    append(out, item);
  }
  return out;
}

// In double quotes, with quotes, backslashes and control characters escaped.
std::string quote(std::string_view text);

// With control characters escaped, so that a user's name cannot break a line of a report.
std::string printable(std::string_view text);

// Such as "1.5 MiB".
std::string format_bytes(int64_t bytes);

}  // namespace fusee::detail
