#include <array>
#include <cstring>

#include "core/mapped_file.h"
#include "core/memory.h"
#include "core/out_of_memory.h"
#include "core/strides.h"
#include "format/checksum.h"
#include "format/file.h"
#include "format/header.h"
#include "format/input_file.h"
#include "format/program_json.h"
#include "fusee/error.h"

namespace fusee::detail::format {
namespace {

using Bytes = std::span<const std::byte>;

// Passes and planners may look into smaller tensors at any time, and a copy costs little.
constexpr size_t smallest_borrowed = 65536;

// A smaller file is read into memory, where it costs less than a temporary file would.
constexpr size_t smallest_mapped = size_t{1} << 20;

Dims shape_as(DType dtype, const Entry& entry) {
  std::span<const int64_t> shape = entry.shape;
  if (dtype == entry.dtype) return Dims(shape);
  if (!is_complex(dtype) || entry.dtype != (dtype == c64 ? f32 : f64) || shape.empty() ||
      shape.back() != 2) {
    throw Error(cat("a tensor is not stored as ", dtype));
  }
  return Dims(shape.first(shape.size() - 1));
}

Tensor tensor_in(Bytes bytes, DType dtype, const Dims& shape, const std::shared_ptr<void>& owner) {
  if (dtype == boolean && std::ranges::any_of(bytes, [](auto b) { return b > std::byte{1}; })) {
    throw Error("a bool is neither 0 nor 1");
  }
  const bool aligned = reinterpret_cast<uintptr_t>(bytes.data()) % element_size(dtype) == 0;
  if (owner && aligned && bytes.size() >= smallest_borrowed) {
    return {dtype, shape, dense_strides(shape), const_cast<std::byte*>(bytes.data()), owner};
  }
  Tensor copy = Tensor::empty(dtype, shape);
  std::memcpy(copy.data(), bytes.data(), bytes.size());
  return copy;
}

Program read_verified(const Header& header, Bytes data, const std::shared_ptr<void>& owner) {
  // Each is made once, however often the program names it.
  std::map<std::pair<std::string, DType>, Tensor> made;
  Program program = read_program(header.program, [&](const std::string& name, DType dtype) {
    const auto found = header.entries.find(name);
    if (found == header.entries.end()) throw Error(cat("there is no tensor ", quote(name)));
    const Entry& entry = found->second;
    const auto [at, is_new] = made.try_emplace({name, dtype});
    if (is_new) {
      at->second = tensor_in(data.subspan(entry.begin, entry.end - entry.begin), dtype,
                             shape_as(dtype, entry), owner);
    }
    return at->second;
  });
  for (State& state : program.state) state.initial = detached(state.initial);
  return program;
}

Program read(const std::string& subject, Bytes file, const std::shared_ptr<void>& owner,
             int threads) {
  Bytes data;
  Header header;
  try {
    header = read_header(file, data);
  } catch (const FormatError& error) {
    throw FormatError(cat(subject, ' ', error.what()));
  }
  const std::string sum = checksum(file.subspan(checksum_end), owner, threads);
  if (std::memcmp(sum.data(), file.data() + checksum_start, sum.size()) != 0) {
    throw FormatError(cat(subject, " has been altered or damaged: its checksum does not match."));
  }
  try {
    return read_verified(header, data, owner);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    const std::string_view reason = error.what();
    throw FormatError(cat(subject, " holds a program that is malformed, or needs a newer Fusee: ",
                          reason, reason.ends_with('.') ? "" : "."));
  }
}

// A foreign file may be huge, and its header is enough to say what it is.
size_t bytes_to_read(const InputFile& file) {
  std::array<char, checksum_end> start{};
  const size_t count = file.read(std::as_writable_bytes(std::span(start))).size();
  if (count < start.size() || opens_as_ours({start.data(), count})) return file.size();
  uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof length);
  return std::min(file.size(), start.size() + (length <= largest_header ? length : 0));
}

}  // namespace

Program load(const std::filesystem::path& path, int threads) {
  const InputFile file(path.string());
  const std::string subject = quote(path.string());
  const size_t size = bytes_to_read(file);
  if (size == file.size() && size >= smallest_mapped) {
    if (const MappedFile copy = file.mapped_copy(); copy.owner) {
      Program program = read(subject, copy.bytes, copy.owner, threads);
      evict(copy.owner, copy.bytes);
      return program;
    }
  }
  // Each weight is copied out, so that one which is kept does not keep all the others.
  const std::shared_ptr<void> memory = allocate_resident(static_cast<int64_t>(size));
  return read(subject, file.read({static_cast<std::byte*>(memory.get()), size}), nullptr, threads);
}

Program from_bytes(Bytes bytes, const std::shared_ptr<void>& owner, int threads) {
  return read("The buffer", bytes, owner, threads);
}

}  // namespace fusee::detail::format
