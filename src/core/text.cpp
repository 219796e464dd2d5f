#include "core/text.h"

#include <charconv>
#include <cstdio>

namespace fusee::detail {
namespace {

std::string escape(std::string_view text, std::string_view also) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string out;
  for (char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      out += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
      continue;
    }
    if (also.find(c) != std::string_view::npos) out += '\\';
    out += c;
  }
  return out;
}

}  // namespace

void append(std::string& out, double value) {
  char text[32];
  out.append(text, std::to_chars(text, text + sizeof text, value).ptr);
}

void append(std::string& out, DType dtype) { out += dtype_name(dtype); }

void append(std::string& out, const Dims& dims) {
  out += cat('(', join(dims), dims.size() == 1 ? ",)" : ")");
}

std::string quote(std::string_view text) { return cat('"', escape(text, "\"\\"), '"'); }

std::string printable(std::string_view text) { return escape(text, ""); }

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return cat(bytes, " B");
  auto amount = static_cast<double>(bytes);
  const char* unit = "";
  for (const char* next : {"KiB", "MiB", "GiB", "TiB"}) {
    if (amount < 1024) break;
    amount /= 1024;
    unit = next;
  }
  char text[32];
  std::snprintf(text, sizeof text, "%.1f %s", amount, unit);
  return text;
}

}  // namespace fusee::detail
