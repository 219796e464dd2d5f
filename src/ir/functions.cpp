#include "ir/functions.h"

#include <iterator>

namespace fusee::detail {
namespace {

#define FUSEE_ROW(name, operands, takes) {#name, operands, Takes::takes},
constexpr Function functions[] = {FUSEE_FUNCTIONS(FUSEE_ROW)};
#undef FUSEE_ROW

}  // namespace

bool includes(Takes takes, DType dtype) {
  switch (takes) {
    case Takes::numbers:
      return dtype != boolean;
    case Takes::ordered:
      return !is_complex(dtype);
    case Takes::reals:
      return is_integer(dtype) || is_floating(dtype);
    case Takes::bits:
      return is_integer(dtype) || dtype == boolean;
    case Takes::floats:
      return is_floating(dtype);
    case Takes::inexact:
      return is_floating(dtype) || is_complex(dtype);
    default:
      return true;
  }
}

const Function& describe(Fn fn) { return functions[static_cast<size_t>(fn)]; }

std::optional<Fn> function_named(std::string_view name) {
  for (size_t i = 0; i < std::size(functions); ++i) {
    if (functions[i].name == name) return static_cast<Fn>(i);
  }
  return std::nullopt;
}

}  // namespace fusee::detail
