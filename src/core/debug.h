#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace fusee::detail {

// Writes what `text()` gives to stderr, if the environment has FUSEE_DEBUG=`topic`.
template <class Text>
void debug(std::string_view topic, const Text& text) {
  const char* asked = std::getenv("FUSEE_DEBUG");
  if (asked != nullptr && topic == asked) std::fputs(std::string(text()).c_str(), stderr);
}

}  // namespace fusee::detail
