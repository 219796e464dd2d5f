#include "specs.h"

#include <charconv>

#include "fusee/error.h"

namespace fusee::detail::delegate {
namespace {

std::string lower_case(const executorch::runtime::SizedBuffer& value) {
  std::string text;
  for (char c : std::span(static_cast<const char*>(value.buffer), value.nbytes)) {
    text += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return text;
}

int thread_count(const std::string& text) {
  int count = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, count);
  if (error != std::errc() || stop != end) {
    throw InputError("The compile spec \"threads\" is not a number.");
  }
  return count;
}

}  // namespace

Options options_in(executorch::runtime::ArrayRef<executorch::runtime::CompileSpec> specs) {
  Options options;
  for (const executorch::runtime::CompileSpec& spec : specs) {
    const std::string key = spec.key;
    if (key == "device") {
      options.device = lower_case(spec.value);
    } else if (key == "threads") {
      options.threads = thread_count(lower_case(spec.value));
    } else if (key != "precision") {  // The blob's weights already have it.
      throw InputError("There is no compile spec \"" + key + "\".");
    }
  }
  return options;
}

}  // namespace fusee::detail::delegate
