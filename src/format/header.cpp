#include "format/header.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/checked.h"
#include "core/text.h"
#include "format/json.h"

namespace fusee::detail::format {
namespace {

constexpr size_t length_bytes = sizeof(uint64_t);

using Spelling = std::pair<DType, std::string_view>;
constexpr Spelling spellings[] = {{boolean, "BOOL"}, {u8, "U8"},   {i8, "I8"},     {u16, "U16"},
                                  {i16, "I16"},      {u32, "U32"}, {i32, "I32"},   {u64, "U64"},
                                  {i64, "I64"},      {f16, "F16"}, {bf16, "BF16"}, {f32, "F32"},
                                  {f64, "F64"}};

[[noreturn]] void refuse_foreign(std::string_view file) {
  const std::pair<std::string_view, std::string_view> signs[] = {
      {"PK\x03\x04", "a zip archive, such as a .pt or .pt2 file, which has to be compiled first"},
      {"version https://git-lfs", "a Git LFS pointer, whose contents have not been fetched"},
      {"\x93NUMPY", "a NumPy array"},
      {"GGUF", "a GGUF file"}};
  for (const auto& [start, what] : signs) {
    if (file.starts_with(start)) throw FormatError(cat("is not a Fusee file: it is ", what, '.'));
  }
  throw FormatError("is not a Fusee file.");
}

const Json& fusee_metadata(const Json& root) {
  const Json* metadata = root.find("__metadata__");
  const Json* format = metadata ? metadata->find("format") : nullptr;
  if (!format || !format->is_text() || format->text() != "fusee") {
    throw Error("it has no Fusee metadata");
  }
  return *metadata;
}

void check_version(const std::string& text) {
  uint64_t version = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, version).ptr != end || version == 0) {
    throw Error("its version is not a positive number");
  }
  if (version > format_version) {
    throw FormatError(cat("has format version ", version, ", which is newer than the version ",
                          format_version, " that this release reads. Upgrade Fusee."));
  }
}

Entry read_entry(const Json& json) {
  const auto* spelling = std::ranges::find(spellings, json.at("dtype").text(), &Spelling::second);
  if (spelling == std::end(spellings)) throw Error("a tensor has an unknown dtype");
  const Json::List& offsets = json.at("data_offsets").list();
  if (offsets.size() != 2) throw Error("a tensor has not two offsets");
  Entry entry{.dtype = spelling->first,
              .begin = natural<int64_t>(offsets[0]),
              .end = natural<int64_t>(offsets[1])};
  int64_t bytes = element_size(entry.dtype);
  for (const Json& size : json.at("shape").list()) {
    entry.shape.push_back(natural<int64_t>(size));
    bytes = checked_mul(bytes, entry.shape.back());
  }
  if (entry.end - entry.begin != bytes) throw Error("a tensor's bytes do not match its shape");
  return entry;
}

size_t bytes_filled(const Header& header) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [name, entry] : header.entries) ranges.emplace_back(entry.begin, entry.end);
  std::ranges::sort(ranges);
  int64_t filled = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != filled) throw Error("its tensors overlap or leave a gap");
    filled = end;
  }
  return filled;
}

}  // namespace

std::string write_header(const Header& header) {
  // Keys are written in order, which puts these where `opening` says.
  Json::Object root;
  root["__metadata__"] = Json::Object{{"checksum", std::string(checksum_end - checksum_start, '0')},
                                      {"format", "fusee"},
                                      {"program", header.program},
                                      {"version", std::to_string(format_version)}};
  for (const auto& [name, entry] : header.entries) {
    root[name] =
        Json::Object{{"dtype", std::ranges::find(spellings, entry.dtype, &Spelling::first)->second},
                     {"shape", Json::List(entry.shape.begin(), entry.shape.end())},
                     {"data_offsets", Json::List{entry.begin, entry.end}}};
  }
  std::string text = std::string(length_bytes, '\0') + Json(std::move(root)).written();
  text.resize(round_up(std::ssize(text), 64), ' ');
  const uint64_t length = text.size() - length_bytes;
  if (length > largest_header) {
    throw UnsupportedError(cat("The model cannot be saved: its header would take ", length,
                               " bytes, and the limit is ", largest_header, '.'));
  }
  std::memcpy(text.data(), &length, length_bytes);
  return text;
}

bool opens_as_ours(std::string_view file) {
  // With the 8 bytes of its length, a header takes a multiple of 64.
  if (file.size() <= length_bytes) {
    return (file[0] & 63) == 56 && file.find_first_not_of('\0', 4) == std::string_view::npos;
  }
  return opening.starts_with(file.substr(length_bytes, opening.size()));
}

Header read_header(std::span<const std::byte> file, std::span<const std::byte>& data) {
  if (file.empty()) throw FormatError("is empty.");
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  const bool ours = opens_as_ours(text);
  uint64_t length = 0;
  std::memcpy(&length, text.data(), std::min(length_bytes, text.size()));
  if (length > largest_header || length_bytes + length > text.size()) {
    if (!ours) refuse_foreign(text);
    if (length <= largest_header) throw FormatError("is truncated: it ends within its header.");
    throw FormatError(cat("has been altered or damaged: its header claims ", length,
                          " bytes, and the limit is ", largest_header, '.'));
  }
  data = file.subspan(length_bytes + length);

  enum { nothing, safetensors, fusee_file } recognised = nothing;
  try {
    const Json root = parse_json(text.substr(length_bytes, length));
    if (root.is_object()) recognised = safetensors;
    const Json& metadata = fusee_metadata(root);
    recognised = fusee_file;
    check_version(metadata.at("version").text());
    if (!ours || text.size() < checksum_end) throw Error("another tool has rewritten its header");
    Header header{.program = metadata.at("program").text()};
    for (const auto& [name, entry] : root.object()) {
      if (name != "__metadata__") header.entries.emplace(name, read_entry(entry));
    }
    const size_t filled = bytes_filled(header);
    if (filled > data.size()) {
      throw FormatError(cat("is truncated: it has ", file.size(), " of its ",
                            length_bytes + length + filled, " bytes."));
    }
    if (filled < data.size()) throw Error(cat(data.size() - filled, " bytes follow its end"));
    return header;
  } catch (const FormatError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    if (ours || recognised == fusee_file) {
      throw FormatError(cat("has been altered or damaged: ", printable(error.what()), '.'));
    }
    if (recognised == nothing) refuse_foreign(text);
    throw FormatError("is not a Fusee file: it is a safetensors file with no program in it.");
  }
}

}  // namespace fusee::detail::format
