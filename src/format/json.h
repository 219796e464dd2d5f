#pragma once

// Strict reading of JSON. Each failure is an `Error` or a `Json::exception`.

#include <nlohmann/json.hpp>

#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::format {

using Json = nlohmann::json;

// Checks the depth first, as the parser would take memory for every level of any text.
inline Json parse_json(std::string_view text) {
  constexpr int deepest = 256;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > deepest) {
      throw Error(cat("its JSON is nested more than ", deepest, " deep"));
    }
  }
  Json json = Json::parse(text, nullptr, false);
  if (json.is_discarded()) throw Error("its JSON is not valid");
  return json;
}

inline const Json::array_t& list(const Json& json) { return json.get_ref<const Json::array_t&>(); }

// The library's own conversion would round and wrap.
template <class T>
T natural(const Json& json) {
  if (!json.is_number_unsigned() || !std::in_range<T>(json.get<uint64_t>())) {
    throw Error("a number in it is out of range");
  }
  return json.get<T>();
}

// An exception's message without the library's code for it.
inline std::string reason(const std::exception& error) {
  const std::string_view text = error.what();
  return printable(text.starts_with("[json.") ? text.substr(text.find("] ") + 2) : text);
}

}  // namespace fusee::detail::format
