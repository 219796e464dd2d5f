#include <cstring>

#include "core/mapped_file.h"
#include "core/out_of_memory.h"
#include "core/strides.h"
#include "format/checksum.h"
#include "format/file.h"
#include "format/header.h"
#include "format/program_json.h"
#include "fusee/error.h"

namespace fusee::detail::format {
namespace {

using Bytes = std::span<const std::byte>;

// Passes and planners may look into smaller tensors at any time, and a copy costs little.
constexpr size_t smallest_borrowed = 65536;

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

}  // namespace

Program load(const std::filesystem::path& path, int threads) {
  const MappedFile file = map_file(path.string());
  Program program = read(quote(path.string()), file.bytes, file.owner, threads);
  evict(file.owner, file.bytes);
  return program;
}

Program from_bytes(Bytes bytes, const std::shared_ptr<void>& owner, int threads) {
  return read("The buffer", bytes, owner, threads);
}

}  // namespace fusee::detail::format
