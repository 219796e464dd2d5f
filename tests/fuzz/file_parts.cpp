#include "fuzz/file_parts.h"

#include "format/checksum.h"

namespace fusee::detail::fuzz {

using format::checksum_end;
using format::checksum_start;

std::string sealed(std::string file) {
  if (file.size() < checksum_end) return file;
  const auto covered = std::as_bytes(std::span(file)).subspan(checksum_end);
  return file.replace(checksum_start, checksum_end - checksum_start,
                      format::checksum(covered, nullptr, 1));
}

FileParts::FileParts(std::string_view file) {
  std::span<const std::byte> data;
  format::Header header = format::read_header(std::as_bytes(std::span(file)), data);
  program = std::move(header.program);
  file.remove_prefix(file.size() - data.size());
  for (const auto& [name, entry] : header.entries) {
    tensors[name] = {entry.dtype, entry.shape,
                     std::string(file.substr(entry.begin, entry.end - entry.begin))};
  }
}

std::string FileParts::joined() const {
  format::Header header{.program = program};
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const int64_t begin = std::ssize(data);
    data += tensor.bytes;
    header.entries[name] = {tensor.dtype, tensor.shape, begin, std::ssize(data)};
  }
  return sealed(format::write_header(header) + data);
}

}  // namespace fusee::detail::fuzz
