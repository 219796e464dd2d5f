#include <cstring>

#include "core/callers_tensor.h"
#include "core/mapped_file.h"
#include "core/out_of_memory.h"
#include "format/checksum.h"
#include "format/file.h"
#include "format/header.h"
#include "format/program_json.h"
#include "format/replacement.h"
#include "fusee/error.h"

namespace fusee::detail::format {
namespace {

using Bytes = std::span<const std::byte>;
using Sink = std::function<void(size_t offset, Bytes)>;

// Passes on the bytes that the checksum covers, and hashes them on the way.
class BlockWriter {
 public:
  explicit BlockWriter(const Sink& sink) : sink_(sink) {}

  void append(Bytes bytes, const std::shared_ptr<void>& owner = nullptr) {
    while (!bytes.empty()) {
      const Bytes part = bytes.first(std::min(bytes.size(), checksum_block - block_.size()));
      block_.insert(block_.end(), part.begin(), part.end());
      evict(owner, part);
      bytes = bytes.subspan(part.size());
      if (block_.size() == checksum_block) flush();
    }
  }

  std::string finish() {
    if (!block_.empty()) flush();
    return checksum_of_blocks(hashes_);
  }

 private:
  void flush() {
    sink_(checksum_end + hashes_.size() * checksum_block, block_);
    hashes_.push_back(hash(block_));
    block_.clear();
  }

  const Sink& sink_;
  std::vector<std::byte> block_;
  std::vector<uint64_t> hashes_;
};

// A file that would not open is better refused now, while the model is still at hand.
void require_readable(const std::string& json, std::span<const NamedTensor> tensors) {
  std::map<std::string_view, const Tensor*> by_name;
  for (const auto& [name, tensor] : tensors) by_name.emplace(name, &tensor);
  try {
    read_program(json, [&](const std::string& name, DType) { return *by_name.at(name); });
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    throw UnsupportedError(cat("The model cannot be saved: ", error.what()));
  }
}

Entry entry_at(int64_t offset, const Tensor& tensor) {
  Entry entry{tensor.dtype(),
              {tensor.shape().begin(), tensor.shape().end()},
              offset,
              offset + tensor.bytes()};
  if (is_complex(entry.dtype)) {
    entry.dtype = entry.dtype == c64 ? f32 : f64;
    entry.shape.push_back(2);
  }
  return entry;
}

void write(const Program& program, const Sink& sink) {
  std::vector<NamedTensor> tensors;
  Header header{.program = write_program(program, tensors)};
  require_readable(header.program, tensors);

  // Safetensors allows no padding, but with the widest elements first all are aligned.
  std::ranges::stable_sort(tensors, std::greater(), [](const NamedTensor& named) {
    return element_size(named.tensor.dtype());
  });
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    header.entries.emplace(name, entry_at(offset, tensor));
    offset += tensor.bytes();
  }

  std::string start = write_header(header);
  BlockWriter writer(sink);
  writer.append(std::as_bytes(std::span(start)).subspan(checksum_end));
  for (const NamedTensor& named : tensors) {
    const Tensor dense = with_plain_bools(named.tensor.dense());
    writer.append({dense.data<std::byte>(), static_cast<size_t>(dense.bytes())}, dense.owner());
  }
  start.resize(checksum_start);
  start += writer.finish();
  sink(0, std::as_bytes(std::span(start)));
}

}  // namespace

void save(const Program& program, const std::filesystem::path& path) {
  Replacement file(path);
  write(program, [&](size_t offset, Bytes bytes) { file.write(offset, bytes); });
  file.commit();
}

std::vector<std::byte> to_bytes(const Program& program) {
  std::vector<std::byte> file;
  write(program, [&](size_t offset, Bytes bytes) {
    file.resize(std::max(file.size(), offset + bytes.size()));
    std::memcpy(file.data() + offset, bytes.data(), bytes.size());
  });
  return file;
}

}  // namespace fusee::detail::format
