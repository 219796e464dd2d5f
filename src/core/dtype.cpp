#include "fusee/dtype.h"

#include <iterator>
#include <string>

#include "fusee/error.h"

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

[[noreturn]] void refuse(size_t number) {
  throw InputError("No dtype has the number " + std::to_string(number) + '.');
}

const Row& row(DType dtype) {
  const auto number = static_cast<size_t>(dtype);
  if (number >= std::size(rows)) refuse(number);
  return rows[number];
}

}  // namespace

int64_t element_size(DType dtype) { return row(dtype).size; }

std::string_view dtype_name(DType dtype) { return row(dtype).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < std::size(rows); ++i) {
    if (rows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace fusee
