// Any bytes are a program or a `FormatError`, and a program that was read can be written and read.
#include "format/file.h"
#include "fusee/error.h"
#include "fuzz/bounds.h"
#include "fuzz/file_parts.h"

namespace fusee::detail::fuzz {
namespace {

void read(std::string_view file) {
  // In a block of just this size, so that the sanitizer sees a read past its end.
  const auto start = reinterpret_cast<const std::byte*>(file.data());
  const auto bytes = std::make_shared<std::vector<std::byte>>(start, start + file.size());
  Program program;
  try {
    program = format::from_bytes(*bytes, bytes);
  } catch (const FormatError&) {
    return;
  }
  try {
    format::from_bytes(format::to_bytes(program));
  } catch (const UnsupportedError&) {  // NOLINT(bugprone-empty-catch): printed, it passes a limit.
  }
}

}  // namespace

extern const int raw_mutations_in_100 = 40;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Deadline deadline;
  const std::string_view file = as_text(data, size);
  read(file);
  if (const std::string mended = sealed(std::string(file)); mended != file) read(mended);
  return 0;
}

}  // namespace fusee::detail::fuzz
