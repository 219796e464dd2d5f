#include "fusee/dtype.h"

#include <iterator>

namespace fusee {
namespace {

struct Row {
  std::string_view name;
  int64_t size;
};

constexpr Row rows[] = {{"bool", 1},    {"uint8", 1},     {"int8", 1},       {"uint16", 2},
                        {"int16", 2},   {"uint32", 4},    {"int32", 4},      {"uint64", 8},
                        {"int64", 8},   {"float16", 2},   {"bfloat16", 2},   {"float32", 4},
                        {"float64", 8}, {"complex64", 8}, {"complex128", 16}};

}  // namespace

int64_t element_size(DType dtype) { return rows[static_cast<size_t>(dtype)].size; }

std::string_view dtype_name(DType dtype) { return rows[static_cast<size_t>(dtype)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < std::size(rows); ++i) {
    if (rows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace fusee
